#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// The last two axes of each view are a matrix; those before them count the heads. Several heads of queries may
/// share one of keys or of values.
struct Attention {
  View queries;              ///< [queries, width]
  View keys;                 ///< [keys, width]
  View values;               ///< [keys, result width]
  std::optional<View> mask;  ///< Floats to add, or bools that are true where a key is seen.
  float scale = 1;
  bool is_causal = false;
  bool zeroes_masked_rows = false;  ///< A query that sees no key gives zeros, not NaN.
  Precision precision = Precision::Fp32;

  int64_t query_count() const { return queries.sizes[queries.rank() - 2]; }
  int64_t key_count() const { return keys.sizes[keys.rank() - 2]; }
  /// The matrix of the keys or of the values that serves this head.
  int64_t serving(const View& view, int64_t head) const {
    return view.rank() > 2 ? head / (queries.sizes[view.rank() - 3] / view.sizes[view.rank() - 3]) : head;
  }
  /// Of some keys, those from the first to the last that a query sees; all, if its row of the mask removes all.
  kernels::Range seen_by(int64_t query, const float* mask_row, kernels::Range some) const;
  Dims score_sizes() const {
    Dims sizes = queries.sizes;
    sizes.back() = key_count();
    return sizes;
  }
};

/// Adds its steps, and binds its result.
void add_attention(Binder& binder, Attention attention, const Value& result);

}  // namespace tracefold::runtime
