#include <tracefold/core/ir/facts.h>

#include <algorithm>

namespace tracefold {

std::optional<int64_t> Shape::from_end(int64_t axis) const {
  if (axis < 0) return open || axis >= -min_rank() ? std::optional(axis) : std::nullopt;
  if (open || axis >= min_rank()) return std::nullopt;
  return axis - min_rank();
}

std::optional<int64_t> Shape::index_of(int64_t axis) const {
  const auto negative = from_end(axis);
  if (!negative || *negative < -min_rank()) return std::nullopt;
  return min_rank() + *negative;
}

Dim Shape::at(int64_t axis) const {
  const auto index = index_of(axis);
  return index ? dims[*index] : kUnknownDim;
}

bool proven_equal(const Shape& a, const Shape& b) {
  return !a.open && !b.open && std::ranges::equal(a.dims, b.dims, [](Dim x, Dim y) { return proven_equal(x, y); });
}

Facts Facts::of(const c10::IValue& constant) {
  if (!constant.isTensor()) return {.type = c10::unshapedType(constant.type())};
  const at::Tensor& tensor = constant.toTensor();
  if (!tensor.defined() || tensor.is_nested()) return {};
  return {.dtype = tensor.scalar_type(), .shape = Shape::of(tensor.sizes())};
}

bool Facts::contradicts(const Facts& other) const {
  if (is_tensor() != other.is_tensor()) return true;
  if (dtype && other.dtype && dtype != other.dtype) return true;
  if (!shape.open && other.shape.min_rank() > shape.min_rank()) return true;
  if (!other.shape.open && shape.min_rank() > other.shape.min_rank()) return true;
  for (int64_t axis = -std::min(shape.min_rank(), other.shape.min_rank()); axis < 0; ++axis) {
    const Dim ours = shape.at(axis);
    const Dim theirs = other.shape.at(axis);
    if (is_number(ours) && is_number(theirs) && ours != theirs) return true;
  }
  return false;
}

}  // namespace tracefold
