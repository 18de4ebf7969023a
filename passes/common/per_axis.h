#pragma once

#include <tracefold/core/pass/rewriter.h>

#include <algorithm>
#include <vector>

namespace tracefold {

/// Numbers that vary along at most one axis of a tensor.
class PerAxis {
 public:
  PerAxis(double value) : values_{value} {}
  /// `axis` is negative.
  PerAxis(std::vector<double> values, int64_t axis)
      : values_(std::move(values)), axis_(values_.size() == 1 ? 0 : axis) {}
  /// The elements of a tensor, in order.
  static PerAxis of(const at::Tensor& tensor, int64_t axis);

  bool is_uniform() const { return axis_ == 0; }
  /// Zero if it is uniform.
  int64_t axis() const { return axis_; }
  int64_t size() const { return std::ssize(values_); }
  double operator[](int64_t index) const { return values_[is_uniform() ? 0 : index]; }

  bool all(const auto& test) const { return std::ranges::all_of(values_, test); }
  bool is(double value) const {
    return all([&](double element) { return element == value; });
  }
  bool fits(int64_t axis) const { return is_uniform() || axis_ == axis; }

  PerAxis moved_to(int64_t axis) const { return {values_, axis}; }
  PerAxis slice(int64_t start, int64_t length) const;
  /// Each number repeated, to fill an axis whose size is a multiple of theirs.
  PerAxis stretched_to(int64_t length) const;

  /// A vector of `length` doubles.
  at::Tensor vector(int64_t length) const;
  /// Doubles that broadcast along the axis.
  at::Tensor tensor() const;

  // The operands of these must fit one axis.
  friend PerAxis operator*(const PerAxis& a, const PerAxis& b);
  friend PerAxis operator+(const PerAxis& a, const PerAxis& b);
  /// Whether both broadcast to the same numbers.
  friend bool operator==(const PerAxis& a, const PerAxis& b);

 private:
  std::vector<double> values_;
  int64_t axis_ = 0;
};

}  // namespace tracefold
