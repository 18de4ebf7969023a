// Continues a prompt of token ids with a module from tracefold.decoder, and prints each new id as it comes:
//
//     tracefold_generate decoder.pt 32 6403 1980 253 655
#include <tracefold/tracefold.h>

#include <charconv>
#include <iostream>
#include <span>

namespace {

int64_t number_in(std::string_view word) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (error != std::errc() || end != word.end())
    throw std::invalid_argument(std::string(word) + " is not a whole number");
  return number;
}

}  // namespace

int main(int count, char** words) try {
  if (count < 4) throw std::invalid_argument("usage: tracefold_generate DECODER COUNT ID...");
  tracefold::Tokens prompt;
  for (const char* word : std::span(words, count).subspan(3)) prompt.push_back(number_in(word));
  tracefold::Generator generator(tracefold::load(words[1]));
  tracefold::TokenStream answer = generator.stream(prompt, {.max_new_tokens = number_in(words[2])});
  while (const std::optional<int64_t> token = answer.next()) std::cout << *token << '\n' << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tracefold_generate: " << tracefold::cause_of(error) << '\n';
  return 2;
}
