#pragma once

#include <tracefold/serving/generation/conversation.h>

#include <deque>

namespace tracefold::serving {

/// Decides which tokens go into each step, and gives them pages. Conversations start in the order of their arrival.
class Scheduler {
 public:
  struct Step {
    FlatBatch batch;
    std::vector<std::shared_ptr<Conversation>> answered;  ///< One for each of the first rows of the logits.
  };

  Scheduler(const Decoder& decoder, const GeneratorOptions& options);

  const at::Tensor& cache() const { return cache_.tensor(); }
  GeneratorCounters counters() const;

  void add(std::shared_ptr<Conversation> conversation) { waiting_.push_back(std::move(conversation)); }
  /// A token of each conversation that is answering, and pieces of prompts. It is empty if there is nothing to do.
  Step plan();
  /// The step that was planned last has not run to its end, so its pages cannot be trusted.
  void fail_step(const std::string& cause);
  /// Frees the places of conversations that have ended. No step may be running.
  void retire();

 private:
  void reuse_pages(Conversation& conversation);
  void add_tokens(Conversation& conversation, int64_t row, int64_t count, FlatBatch& batch);

  int64_t places_;
  int64_t table_width_;
  int64_t step_tokens_;
  PageCache cache_;
  std::deque<std::shared_ptr<Conversation>> waiting_;
  std::vector<std::shared_ptr<Conversation>> running_;
  GeneratorCounters counters_;
};

}  // namespace tracefold::serving
