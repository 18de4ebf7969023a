#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

/// What the queries of one head attend to.
struct Head {
  /// Both are padded with zeros: the keys by kMostKeyPadding rows, the values to `padded_width(value_width)`.
  Rows<const float> keys;
  Rows<const float> values;
  int64_t key_count = 0;
  int64_t width = 0;
  int64_t value_width = 0;
  float scale = 1;
  Operand mask;  ///< Added to the scores, if it has data. It has a row for each key, and a column for each query.
  bool is_causal = false;
  bool zeroes_masked_rows = false;  ///< A query that sees no key gives zeros, not NaN.
  /// The largest magnitude among the keys, if they and the values are finite. Only then are masked keys left out.
  float key_magnitude = std::numeric_limits<float>::infinity();

  static constexpr int64_t kMostKeyPadding = 3;
  static constexpr int64_t padded_width(int64_t width) { return std::max<int64_t>(round_up(width, 2), 4); }
  static constexpr int64_t kKeyBlock = 48;
  int64_t scratch_floats() const { return (width + kKeyBlock + padded_width(value_width)) * panel_width(); }
};

/// For at most `panel_width()` queries. `queries`, `out` and the mask start at the head's first.
void attend(const Head& head, Rows<const float> queries, Range some, Rows<float> out, float* scratch);

/// NaN if any is.
float largest_magnitude(const float* x, int64_t count);

}  // namespace tracefold::kernels
