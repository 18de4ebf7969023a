#pragma once

#include <tracefold/serving/generation/page_cache.h>
#include <tracefold/serving/generation/sampler.h>

namespace tracefold::serving {

/// A prompt and its answer so far.
struct Conversation {
  Tokens tokens;
  int64_t most_tokens = 0;
  Tokens stop;
  Sampler sampler;

  int64_t read = 0;  ///< The tokens that the caller has, the prompt among them.
  Finish finish = Finish::Running;
  std::string failure;

  int64_t computed = 0;  ///< The tokens whose keys and values are in the pages, or will be after this step.
  std::vector<int64_t> pages;
  PageCache::Prefix prefix = 0;  ///< That of its full pages.

  /// Throws an Error if the decoder cannot take the prompt.
  static Conversation of(const Tokens& prompt, const Sampling& sampling, const Sampler& sampler,
                         const Decoder& decoder);

  bool is_running() const { return finish == Finish::Running; }
  int64_t uncomputed() const { return std::ssize(tokens) - computed; }
  /// Adds the token that follows from the logits after its last, or fails. The answer may end with that.
  void extend(const at::Tensor& logits);
  /// Does nothing once it has ended.
  void end(Finish how, std::string cause = {});
};

}  // namespace tracefold::serving
