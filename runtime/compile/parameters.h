#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// The weight or the bias of a norm.
class Parameter {
 public:
  /// Nothing unless the value is none, or a contiguous vector of this many floats.
  static std::optional<Parameter> of(const Binder& binder, const Value& value, int64_t length) {
    const View* view = binder.view(value);
    if (view == nullptr || view->dtype != at::kFloat || view->sizes != Dims{length} || !view->has_strides({1}))
      return value.is_none() ? std::optional(Parameter()) : std::nullopt;
    Parameter parameter;
    parameter.row_ = Matrix::at(*view, 1, length, length);
    return parameter;
  }

  /// Null for none.
  float* at(const Frame& frame, int64_t first = 0) const {
    return row_ ? frame.floats(*row_).data + first : nullptr;
  }

 private:
  std::optional<Matrix> row_;
};

/// ATen refuses a number that no float can hold.
inline bool fits_float(double number) {
  return !std::isfinite(number) || std::abs(number) <= std::numeric_limits<float>::max();
}

}  // namespace tracefold::runtime
