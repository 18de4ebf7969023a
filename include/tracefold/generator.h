#pragma once

#include <torch/csrc/jit/api/module.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace tracefold {

namespace serving {
class Engine;
struct Conversation;
}  // namespace serving

using Tokens = std::vector<int64_t>;

/// How to continue a prompt.
struct Sampling {
  std::optional<int64_t> max_new_tokens;  ///< Without it, as many as the conversation's capacity allows.
  double temperature = 0;                 ///< 0 takes the likeliest token.
  double top_p = 1;                       ///< Draws from the fewest likeliest tokens that have this probability.
  /// Any of these ends the answer, and is its last token. Without the list, the model's own end tokens do.
  std::optional<Tokens> stop;
  std::optional<uint64_t> seed;  ///< Without it, the system draws one.
};

struct GeneratorOptions {
  /// The most tokens in a step, unless more conversations run. Longer prompts go in pieces, so that they do not
  /// hold up the others' tokens.
  int64_t step_tokens = 256;
  /// How much of the cache is kept for the prompts to come, which may begin as earlier conversations did. With 0,
  /// conversations share nothing.
  int64_t prefix_bytes = int64_t{256} << 20U;
};

enum class Finish : std::uint8_t { Running, Stop, Length, Cancelled, Failed };

/// The answer to one prompt, as it grows. Dropping it cancels it. It keeps its generator's memory alive.
class TokenStream {
 public:
  TokenStream(std::shared_ptr<serving::Engine> engine, std::shared_ptr<serving::Conversation> conversation);
  TokenStream(const TokenStream&) = delete;
  TokenStream(TokenStream&&) = default;
  TokenStream& operator=(const TokenStream&) = delete;
  TokenStream& operator=(TokenStream&& other) noexcept;
  ~TokenStream();

  /// The next token, or nothing at the end. While it waits, this thread may run steps, which advance all
  /// conversations. Throws an Error if this one has failed.
  std::optional<int64_t> next();
  /// The tokens that are ready now, for a caller who runs `Generator::step` itself. It throws as `next` does.
  Tokens take();
  /// Any thread may call it. Tokens that are ready can still be read.
  void cancel();
  /// `Running` until the last token has been read.
  Finish finish() const;

 private:
  std::shared_ptr<serving::Engine> engine_;
  std::shared_ptr<serving::Conversation> conversation_;
};

struct GeneratorCounters {
  int64_t steps = 0;
  int64_t computed_tokens = 0;
  int64_t reused_tokens = 0;  ///< Of prompts, and found in the cache.
  int64_t running = 0;        ///< Conversations, now.
  int64_t waiting = 0;
  int64_t cache_bytes = 0;  ///< Held now, by conversations and by remembered prefixes.
};

/// Continues prompts with a module from Python's `tracefold.decoder`. It owns the cache, so generators can share a
/// module. Any number of threads may use one, and their prompts then share its steps. It starts no thread.
class Generator {
 public:
  /// Throws an Error unless the module is a decoder.
  explicit Generator(const torch::jit::Module& module, const GeneratorOptions& options = {});

  /// The new tokens of each prompt. Each place in the list draws random numbers of its own from the seed.
  std::vector<Tokens> generate(const std::vector<Tokens>& prompts, const Sampling& sampling = {});

  /// Queues the prompts, and returns at once. If one is empty, too long or has an unknown id, it throws an Error
  /// that says which, and queues none of them.
  std::vector<TokenStream> streams(const std::vector<Tokens>& prompts, const Sampling& sampling = {});
  TokenStream stream(const Tokens& prompt, const Sampling& sampling = {});

  /// Advances all conversations by one call of the module. False if there were none.
  bool step();

  GeneratorCounters counters() const;

 private:
  std::shared_ptr<serving::Engine> engine_;
};

}  // namespace tracefold
