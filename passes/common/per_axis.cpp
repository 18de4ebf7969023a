#include <tracefold/passes/common/per_axis.h>

#include <ATen/ops/empty.h>

#include <functional>

namespace tracefold {
namespace {

PerAxis combine(const PerAxis& a, const PerAxis& b, const auto& operation) {
  std::vector<double> values(std::max(a.size(), b.size()));
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = operation(a[i], b[i]);
  return {std::move(values), std::min(a.axis(), b.axis())};
}

}  // namespace

PerAxis PerAxis::of(const at::Tensor& tensor, int64_t axis) {
  const at::Tensor flat = tensor.to(at::kCPU, at::kDouble).contiguous();
  const std::span elements(flat.const_data_ptr<double>(), flat.numel());
  return {{elements.begin(), elements.end()}, axis};
}

PerAxis PerAxis::slice(int64_t start, int64_t length) const {
  if (is_uniform()) return *this;
  return {{values_.begin() + start, values_.begin() + start + length}, axis_};
}

PerAxis PerAxis::stretched_to(int64_t length) const {
  if (is_uniform()) return *this;
  std::vector<double> values;
  for (const double value : values_) values.insert(values.end(), length / size(), value);
  return {std::move(values), axis_};
}

at::Tensor PerAxis::vector(int64_t length) const {
  const at::Tensor result = at::empty({length}, at::kDouble);
  auto* elements = result.mutable_data_ptr<double>();
  for (int64_t i = 0; i < length; ++i) elements[i] = (*this)[i];
  return result;
}

at::Tensor PerAxis::tensor() const {
  Ints sizes(-axis_, 1);
  if (!is_uniform()) sizes.front() = size();
  return vector(size()).view(sizes);
}

PerAxis operator*(const PerAxis& a, const PerAxis& b) { return combine(a, b, std::multiplies()); }

PerAxis operator+(const PerAxis& a, const PerAxis& b) { return combine(a, b, std::plus()); }

bool operator==(const PerAxis& a, const PerAxis& b) {
  if (a.is_uniform() || b.is_uniform()) return a.is(b[0]) && b.is(a[0]);
  return a.axis_ == b.axis_ && a.values_ == b.values_;
}

}  // namespace tracefold
