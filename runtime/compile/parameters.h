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

  bool is_none() const { return !row_; }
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

/// Whether only the first of its results is read.
inline bool gives_one_result(const Expr& expr) {
  return std::ranges::all_of(std::span(expr.results()).subspan(1),
                             [](const Value* result) { return result->uses().empty(); });
}

/// Nothing unless the argument is a constant flag.
inline std::optional<bool> flag_named(const Expr& expr, std::string_view name) {
  const Value* flag = argument_named(expr, name);
  return flag != nullptr && flag->is_constant() && flag->constant().isBool()
             ? std::optional(flag->constant().toBool())
             : std::nullopt;
}

}  // namespace tracefold::runtime
