#pragma once

#include <tracefold/generator.h>

namespace tracefold::serving {

/// One call of a decoder: tokens of any conversations, each conversation's together and in order.
struct FlatBatch {
  Tokens ids;
  std::vector<int64_t> positions;
  std::vector<int64_t> conversations;  ///< Each token's row of the table.
  std::vector<int64_t> table;          ///< The pages of each conversation.
  std::vector<int64_t> wanted;         ///< The tokens whose logits are returned.
};

/// A module from `tracefold.decoder`, with what it says of itself. docs/formats.md has the format.
struct Decoder {
  torch::jit::Module module;
  int64_t conversations = 0;
  int64_t capacity = 0;
  int64_t vocabulary = 0;
  int64_t cache_channels = 0;
  at::ScalarType cache_dtype = at::kFloat;
  Tokens stop;

  /// Throws an Error for any other module.
  static Decoder of(const torch::jit::Module& module);

  int64_t pages_of_conversation() const;
  int64_t page_bytes() const;
  /// Logits as [wanted, vocabulary].
  at::Tensor run(const FlatBatch& batch, const at::Tensor& cache) const;
};

}  // namespace tracefold::serving
