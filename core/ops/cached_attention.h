// `tracefold::cached_attention`: the attention of a decoder, for tokens of any conversations side by side.
//
// It stores each token's key and value in a cache, and then lets each token attend to the stored ones of its own
// conversation. The cache is made of *pages*, each of which holds `kPageTokens` successive tokens for all layers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace tracefold {

inline constexpr std::string_view kCachedAttention = "tracefold::cached_attention";
inline constexpr int64_t kPageTokens = 16;

/// The sizes of a call. From the channel `offset` on, a page has this layer's keys as [heads, width, tokens], and
/// then its values as [heads, tokens, value width].
struct CachedAttentionSizes {
  int64_t tokens = 0;
  int64_t query_heads = 0;
  int64_t heads = 0;
  int64_t width = 0;
  int64_t value_width = 0;
  int64_t offset = 0;
  int64_t pages = 0;
  int64_t conversations = 0;
  int64_t pages_of_conversation = 0;

  /// From the sizes of the op's tensors, in their order. Throws an Error if they do not fit each other.
  static CachedAttentionSizes of(std::span<const std::span<const int64_t>> tensors, int64_t offset);
};

/// The op's integers, each contiguous. All but the table have one for each token.
struct TokenPlaces {
  const int64_t* positions = nullptr;
  const int64_t* earliest = nullptr;       ///< The first position that the token sees.
  const int64_t* conversations = nullptr;  ///< Its row of the table.
  const int64_t* table = nullptr;          ///< The pages of each conversation, in order.

  /// Throws an Error unless all that the tokens write and see lies in the cache.
  void check(const CachedAttentionSizes& sizes) const;
  /// Where the run of tokens ends that have the conversation of this one.
  int64_t end_of_run(int64_t token, int64_t tokens) const;
};

}  // namespace tracefold
