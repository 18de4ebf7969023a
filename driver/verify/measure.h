#pragma once

#include <tracefold/accuracy.h>
#include <tracefold/driver/verify/variation.h>

namespace tracefold {

/// For an output of zeros and ones, how many places have each pair of values: [expected][actual].
using Flags = std::array<std::array<int64_t, 2>, 2>;

struct Measurement {
  OutputAccuracy accuracy;
  /// The largest difference over the largest magnitude, outliers included. It is never more than the error.
  double lenient_error = 0;
  /// The elements that are NaN only in the actual tensor, if the expected one has a NaN elsewhere.
  int64_t spread_nans = 0;
  bool is_matrix = false;
  Variation variation;
  std::optional<Flags> flags;
  /// For integers: by the number of each example in which some differ, a mask of those.
  std::map<size_t, at::Tensor> differing;

  /// Takes in the same output of another example.
  void merge(Measurement other);
  /// With what can be said only once all examples are in.
  OutputAccuracy finish() const;
};

/// Compares one tensor with the original's. It needs little memory beside theirs.
Measurement measure(const std::string& name, size_t example, const at::Tensor& expected, const at::Tensor& actual);

}  // namespace tracefold
