#include <tracefold/serving/generation/conversation.h>

#include <tracefold/core/support/error.h>

namespace tracefold::serving {

Conversation Conversation::of(const Tokens& prompt, const Sampling& sampling, const Sampler& sampler,
                              const Decoder& decoder) {
  const int64_t length = std::ssize(prompt);
  if (length == 0) fail("it is empty");
  if (length > decoder.capacity)
    fail("it has {} tokens, and the decoder's capacity is {}", length, decoder.capacity);
  const int64_t room = decoder.capacity + 1 - length;  // The last token is never read, so it needs no place.
  const int64_t count = sampling.max_new_tokens.value_or(room);
  if (count < 0 || count > room) {
    fail("max_new_tokens is {}, but after its {} tokens the capacity of {} allows from 0 to {}", count, length,
         decoder.capacity, room);
  }
  for (const int64_t id : prompt) {
    if (id < 0 || id >= decoder.vocabulary)
      fail("it has the id {}, and the vocabulary has {}", id, decoder.vocabulary);
  }
  return {.tokens = prompt,
          .most_tokens = length + count,
          .stop = sampling.stop.value_or(decoder.stop),
          .sampler = sampler,
          .read = length,
          .finish = count > 0 ? Finish::Running : Finish::Length};
}

void Conversation::extend(const at::Tensor& logits) try {
  if (!is_running()) return;
  tokens.push_back(sampler.choose(logits));
  if (std::ranges::count(stop, tokens.back()) > 0) end(Finish::Stop);
  if (std::ssize(tokens) == most_tokens) end(Finish::Length);
} catch (const std::exception& error) {
  end(Finish::Failed, cause_of(error));
}

void Conversation::end(Finish how, std::string cause) {
  if (is_running()) std::tie(finish, failure) = std::pair(how, std::move(cause));
}

}  // namespace tracefold::serving
