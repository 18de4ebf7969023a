#pragma once

#include <tracefold/accuracy.h>

namespace tracefold {

struct Measurement {
  OutputAccuracy accuracy;
  /// The largest difference over the largest magnitude, outliers included. It is never more than the error.
  double lenient_error = 0;
  /// The elements that are NaN only in the actual tensor, if the expected one has a NaN elsewhere.
  int64_t spread_nans = 0;
  int64_t rows = 0;  ///< Over which the agreement was measured.
  bool is_matrix = false;
};

/// Compares one tensor with the original's.
Measurement measure(const std::string& name, const at::Tensor& expected, const at::Tensor& actual);

}  // namespace tracefold
