#include <tracefold/serving/generation/scheduler.h>

namespace tracefold::serving {
namespace {

PageCache::PageTokens tokens_of_page(const Conversation& conversation, int64_t page) {
  return std::span(conversation.tokens).subspan(page * kPageTokens).first<kPageTokens>();
}

}  // namespace

Scheduler::Scheduler(const Decoder& decoder, const GeneratorOptions& options)
    : places_(decoder.conversations),
      table_width_(decoder.pages_of_conversation()),
      step_tokens_(options.step_tokens),
      cache_(decoder, options.prefix_bytes) {}

GeneratorCounters Scheduler::counters() const {
  GeneratorCounters now = counters_;
  now.running = std::ranges::count_if(running_, &Conversation::is_running);
  now.waiting = std::ranges::count_if(waiting_, &Conversation::is_running);
  now.cache_bytes = cache_.bytes_in_use();
  return now;
}

void Scheduler::retire() {
  std::erase_if(running_, [&](const std::shared_ptr<Conversation>& conversation) {
    if (!conversation->is_running()) cache_.give_back(conversation->pages);
    return !conversation->is_running();
  });
}

Scheduler::Step Scheduler::plan() {
  retire();
  for (; !waiting_.empty() && std::ssize(running_) < places_; waiting_.pop_front()) {
    if (waiting_.front()->is_running()) running_.push_back(waiting_.front());
  }
  Step step;
  if (running_.empty()) return step;
  FlatBatch& batch = step.batch;
  batch.table.resize(places_ * table_width_);
  int64_t spare = std::max<int64_t>(step_tokens_ - std::ranges::count(running_, 1, &Conversation::uncomputed), 1);
  for (int64_t row = 0; row < std::ssize(running_); ++row) {
    Conversation& conversation = *running_[row];
    int64_t count = 1;
    if (conversation.uncomputed() > 1) {
      reuse_pages(conversation);
      count = std::min(conversation.uncomputed(), spare);
      spare -= count;
    }
    add_tokens(conversation, row, count, batch);
    if (conversation.uncomputed() > 0) continue;
    batch.wanted.push_back(std::ssize(batch.ids) - 1);
    step.answered.push_back(running_[row]);
  }
  if (batch.wanted.empty()) batch.wanted.push_back(0);  // The kernels take no empty matrix.
  ++counters_.steps;
  counters_.computed_tokens += std::ssize(batch.ids);
  return step;
}

// The last token is always computed, since its logits are needed.
void Scheduler::reuse_pages(Conversation& conversation) {
  while (conversation.computed % kPageTokens == 0 && conversation.uncomputed() > kPageTokens) {
    const auto found =
        cache_.take_known(conversation.prefix, tokens_of_page(conversation, conversation.computed / kPageTokens));
    if (!found) return;
    conversation.pages.push_back(found->page);
    conversation.prefix = found->prefix;
    conversation.computed += kPageTokens;
    counters_.reused_tokens += kPageTokens;
  }
}

// A page is published before it is written. Each layer stores all keys of a step before it reads any, so even
// prompts of the same step can share it.
void Scheduler::add_tokens(Conversation& conversation, int64_t row, int64_t count, FlatBatch& batch) {
  for (; count > 0; --count) {
    const int64_t position = conversation.computed++;
    if (position % kPageTokens == 0) conversation.pages.push_back(cache_.take());
    batch.ids.push_back(conversation.tokens[position]);
    batch.positions.push_back(position);
    batch.conversations.push_back(row);
    if (conversation.computed % kPageTokens == 0) {
      conversation.prefix = cache_.publish(conversation.pages.back(), conversation.prefix,
                                           tokens_of_page(conversation, position / kPageTokens));
    }
  }
  std::ranges::copy(conversation.pages, batch.table.begin() + (row * table_width_));
}

void Scheduler::fail_step(const std::string& cause) {
  for (const auto& conversation : running_) conversation->end(Finish::Failed, cause);
  cache_.forget_all();
}

}  // namespace tracefold::serving
