// Continues a prompt of token ids, always with the likeliest token:
//
//     tracefold_generate fast.pt 32 6403 1980 253 655
//
// The module takes ids [1, n] and their positions [n], keeps its cache in buffers, and returns logits
// [1, n or 1, vocabulary]. The same module serves the prompt and each step.
#include <tracefold/tracefold.h>

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <charconv>
#include <iostream>
#include <span>

namespace {

int64_t number_in(std::string_view word) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (error != std::errc() || end != word.end() || number < 0)
    throw std::invalid_argument(std::string(word) + " is not a whole number");
  return number;
}

void generate(torch::jit::Module module, int64_t count, std::vector<int64_t> unread) {
  for (int64_t position = 0; count > 0; --count) {
    const int64_t end = position + std::ssize(unread);
    const at::Tensor logits =
        module.forward({at::tensor(unread).unsqueeze(0), at::arange(position, end)}).toTensor();
    unread = {logits[0][-1].argmax().item<int64_t>()};
    position = end;
    std::cout << unread.front() << (count > 1 ? ' ' : '\n') << std::flush;
  }
}

}  // namespace

int main(int count, char** words) try {
  if (count < 4) throw std::invalid_argument("usage: tracefold_generate MODULE COUNT ID...");
  std::vector<int64_t> prompt;
  for (const char* word : std::span(words, count).subspan(3)) prompt.push_back(number_in(word));
  const at::NoGradGuard no_grad;
  generate(tracefold::load(words[1]), number_in(words[2]), prompt);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "tracefold_generate: " << tracefold::cause_of(error) << '\n';
  return 2;
}
