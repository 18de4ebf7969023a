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
  bool is_causal = false;
  bool zeroes_masked_rows = false;  ///< A query that sees no key gives zeros, not NaN.
  /// The largest magnitude among the keys, if they and the values are finite. Only then are masked keys left out.
  float key_magnitude = std::numeric_limits<float>::infinity();

  static constexpr int64_t kMostKeyPadding = 3;
  static constexpr int64_t padded_width(int64_t width) { return std::max<int64_t>(round_up(width, 2), 4); }
  static constexpr int64_t kMostBlockKeys = 66;
  int64_t scratch_floats() const { return (width + kMostBlockKeys + padded_width(value_width)) * panel_width(); }
};

/// At most `panel_width()` of a head's queries.
struct Queries {
  Range numbers;
  Rows<const float> rows;  ///< These and the results start at the first of them.
  Rows<float> out;
  /// For each vector of them, what is added to the scores, as [key][lane]. Without a mask they are null.
  std::array<const float*, 4> masks{};
};

void attend(const Head& head, const Queries& queries, float* scratch);

/// Numbers under it are *tame*: a weight of zero, or a mask, removes them whatever they meet on the way.
inline constexpr float kMostTame = 1e9F;

/// NaN if any is.
float largest_magnitude(const float* x, int64_t count);

}  // namespace tracefold::kernels
