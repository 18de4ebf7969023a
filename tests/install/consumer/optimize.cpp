// optimize MODEL OUT CHANNELS: optimizes an image model, runs it at another size, and prints the error.

#include <tracefold/tracefold.h>

#include <ATen/ops/randn.h>

#include <iostream>

int main(int /*count*/, char** words) try {
  const int64_t channels = std::stoi(words[3]);
  const torch::jit::Module module = tracefold::load(words[1]);
  const torch::jit::Module fast =
      tracefold::PassManager().run(module, {.examples = {{at::randn({1, channels, 64, 64})}}});
  tracefold::save(fast, words[2]);
  std::cout << tracefold::compare(module, fast, {{at::randn({2, channels, 224, 224})}}).error() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
