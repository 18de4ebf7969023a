#include <tracefold/serving/batching/joining.h>

#include <tracefold/core/support/error.h>

#include <ATen/ops/cat.h>

namespace tracefold::serving {

int64_t rows_of(const Example& call) {
  int64_t rows = 0;
  for (const c10::IValue& argument : call) {
    if (argument.isScalar() || argument.isNone() || argument.isString()) continue;
    if (!argument.isTensor()) return 0;
    const at::Tensor& tensor = argument.toTensor();
    if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() || tensor.dim() == 0 ||
        tensor.numel() == 0 || (rows != 0 && tensor.size(0) != rows))
      return 0;
    rows = tensor.size(0);
  }
  return rows;
}

int64_t elements_in(const Example& call) {
  int64_t count = 0;
  for (const c10::IValue& argument : call) count += argument.isTensor() ? argument.toTensor().numel() : 0;
  return count;
}

bool are_alike(const Example& a, const Example& b) {
  return std::ranges::equal(a, b, [](const c10::IValue& one, const c10::IValue& other) {
    if (one.type()->kind() != other.type()->kind()) return false;
    if (one.isDouble()) return std::bit_cast<int64_t>(one.toDouble()) == std::bit_cast<int64_t>(other.toDouble());
    if (!one.isTensor()) return one == other;
    const at::Tensor& x = one.toTensor();
    const at::Tensor& y = other.toTensor();
    return x.dtype() == y.dtype() && x.device() == y.device() && x.sizes().slice(1) == y.sizes().slice(1);
  });
}

Example join(std::span<const Example* const> calls) {
  Example whole = *calls.front();
  for (size_t slot = 0; slot < whole.size(); ++slot) {
    if (!whole[slot].isTensor()) continue;
    std::vector<at::Tensor> parts;
    for (const Example* call : calls) parts.push_back((*call)[slot].toTensor());
    whole[slot] = at::cat(parts);
  }
  return whole;
}

// A view would keep the other callers' rows within reach.
c10::IValue rows_from(const c10::IValue& result, int64_t first, int64_t count, int64_t total) {
  const auto part_of = [&](const c10::IValue& inner) { return rows_from(inner, first, count, total); };
  if (result.isTensor()) {
    const at::Tensor& tensor = result.toTensor();
    if (tensor.size(0) != total) fail("it gives {} rows for {}", tensor.size(0), total);
    return tensor.narrow(0, first, count).clone();
  }
  if (result.isTuple()) {
    const auto parts = std::views::transform(result.toTupleRef().elements(), part_of);
    return c10::ivalue::Tuple::createNamed(std::vector(parts.begin(), parts.end()), result.toTupleRef().type());
  }
  if (result.isList()) {
    const c10::impl::GenericList list(result.toList().elementType());
    for (const c10::IValue& inner : result.toListRef()) list.push_back(part_of(inner));
    return list;
  }
  if (!result.isGenericDict()) return result;
  const c10::impl::GenericDict dict = result.toGenericDict().copy();
  for (const auto& entry : dict) entry.setValue(part_of(entry.value()));
  return dict;
}

}  // namespace tracefold::serving
