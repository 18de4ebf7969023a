// The callers' threads do the work: whichever needs a token runs the next step for all, and the others wait for it.
// A thread of our own would have a second team of OpenMP threads, and GNU's then stop spinning between steps.
#include <tracefold/generator.h>

#include <tracefold/core/support/error.h>
#include <tracefold/serving/generation/scheduler.h>

#include <condition_variable>

namespace tracefold {
namespace serving {

class Engine {
 public:
  Engine(const torch::jit::Module& module, const GeneratorOptions& options)
      : decoder_(Decoder::of(module)), scheduler_(decoder_, options) {}

  const Decoder& decoder() const { return decoder_; }

  /// It guards the scheduler and every conversation.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  Scheduler& scheduler() { return scheduler_; }

  /// Runs a step, or waits for a change if another thread is running one. False if there was nothing to do.
  bool advance(std::unique_lock<std::mutex>& held) {
    if (is_stepping_) {
      changed_.wait(held);
      return true;
    }
    const Scheduler::Step step = scheduler_.plan();
    if (step.batch.ids.empty()) return false;
    is_stepping_ = true;
    try {
      held.unlock();
      const at::Tensor logits = decoder_.run(step.batch, scheduler_.cache());
      held.lock();
      for (int64_t row = 0; const auto& conversation : step.answered) conversation->extend(logits[row++]);
    } catch (const std::exception& error) {
      if (!held) held.lock();
      scheduler_.fail_step(cause_of(error));
    }
    is_stepping_ = false;
    after_change();
    return true;
  }

  void after_change() {
    if (!is_stepping_) scheduler_.retire();
    changed_.notify_all();
  }

 private:
  Decoder decoder_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Scheduler scheduler_;
  bool is_stepping_ = false;
};

}  // namespace serving

namespace {

bool has_unread(const serving::Conversation& conversation) {
  if (conversation.read < std::ssize(conversation.tokens)) return true;
  if (conversation.finish == Finish::Failed) fail("cannot continue the prompt: {}", conversation.failure);
  return false;
}

GeneratorOptions checked(const GeneratorOptions& options) {
  if (options.step_tokens < 1) fail("step_tokens must be at least 1, not {}", options.step_tokens);
  if (options.prefix_bytes < 0) fail("prefix_bytes must be 0 or more, not {}", options.prefix_bytes);
  return options;
}

}  // namespace

TokenStream::TokenStream(std::shared_ptr<serving::Engine> engine,
                         std::shared_ptr<serving::Conversation> conversation)
    : engine_(std::move(engine)), conversation_(std::move(conversation)) {}

TokenStream& TokenStream::operator=(TokenStream&& other) noexcept {
  const TokenStream replaced(std::exchange(engine_, std::move(other.engine_)),
                             std::exchange(conversation_, std::move(other.conversation_)));
  return *this;
}

TokenStream::~TokenStream() {
  if (engine_ != nullptr) cancel();
}

std::optional<int64_t> TokenStream::next() {
  auto held = engine_->lock();
  while (!has_unread(*conversation_)) {
    if (!conversation_->is_running()) return std::nullopt;
    engine_->advance(held);
  }
  return conversation_->tokens[conversation_->read++];
}

Tokens TokenStream::take() {
  const auto held = engine_->lock();
  if (!has_unread(*conversation_)) return {};
  const Tokens& all = conversation_->tokens;
  return {all.begin() + std::exchange(conversation_->read, std::ssize(all)), all.end()};
}

void TokenStream::cancel() {
  const auto held = engine_->lock();
  conversation_->end(Finish::Cancelled);
  engine_->after_change();
}

Finish TokenStream::finish() const {
  const auto held = engine_->lock();
  return conversation_->read < std::ssize(conversation_->tokens) ? Finish::Running : conversation_->finish;
}

Generator::Generator(const torch::jit::Module& module, const GeneratorOptions& options)
    : engine_(std::make_shared<serving::Engine>(module, checked(options))) {}

std::vector<TokenStream> Generator::streams(const std::vector<Tokens>& prompts, const Sampling& sampling) {
  std::vector<std::shared_ptr<serving::Conversation>> conversations;
  for (const Tokens& prompt : prompts) {
    const serving::Sampler sampler(sampling, conversations.size());
    try {
      conversations.push_back(std::make_shared<serving::Conversation>(
          serving::Conversation::of(prompt, sampling, sampler, engine_->decoder())));
    } catch (const Error& error) {
      fail("cannot continue {}: {}",
           prompts.size() > 1 ? fmt::format("prompts[{}]", conversations.size()) : "the prompt", error.what());
    }
  }
  std::vector<TokenStream> made;
  made.reserve(conversations.size());
  const auto held = engine_->lock();
  for (const auto& conversation : conversations) {
    engine_->scheduler().add(conversation);
    made.emplace_back(engine_, conversation);
  }
  return made;
}

TokenStream Generator::stream(const Tokens& prompt, const Sampling& sampling) {
  return std::move(streams({prompt}, sampling).front());
}

std::vector<Tokens> Generator::generate(const std::vector<Tokens>& prompts, const Sampling& sampling) {
  std::vector<Tokens> answers;
  for (TokenStream& one : streams(prompts, sampling)) {
    Tokens& answer = answers.emplace_back();
    while (const std::optional<int64_t> token = one.next()) answer.push_back(*token);
  }
  return answers;
}

bool Generator::step() {
  auto held = engine_->lock();
  return engine_->advance(held);
}

GeneratorCounters Generator::counters() const {
  const auto held = engine_->lock();
  return engine_->scheduler().counters();
}

}  // namespace tracefold
