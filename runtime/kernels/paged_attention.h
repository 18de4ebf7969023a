#pragma once

#include <tracefold/runtime/kernels/cells.h>

namespace tracefold::kernels {

/// The keys and values that one conversation has for one head, in pages of `kTokens` tokens.
struct PagedHead {
  static constexpr int64_t kTokens = 16;

  Format format = Format::F32;   ///< Or one of 16 bits.
  const void* keys = nullptr;    ///< In page 0, as [width][token].
  const void* values = nullptr;  ///< In page 0, as [token][value width].
  int64_t page_stride = 0;       ///< In elements.
  const int64_t* pages = nullptr;
  int64_t width = 0;
  int64_t value_width = 0;
  float scale = 1;
  float cap = 0;  ///< If it is positive, a score x becomes `cap * tanh(x / cap)`.

  /// For queries that see no position from `end` on.
  int64_t scratch_floats(int64_t end) const {
    return kTileRows * (width + round_up(end, kTokens) + panel_width() + 1);
  }
};

struct PagedQuery {
  const float* query = nullptr;
  float* out = nullptr;
  Range seen;                   ///< Positions, at least one.
  const float* sink = nullptr;  ///< Null, or the score of one more key, whose value is zero.
};

/// For at most `kTileRows` queries. Each gets the same bits whichever others come with it.
void attend(const PagedHead& head, std::span<const PagedQuery> queries, float* scratch);

}  // namespace tracefold::kernels
