// only_load MODEL CHANNELS: runs a cpu module without naming anything of tracefold's, and prints the result's
// shape.

#include <ATen/ops/ones.h>
#include <torch/csrc/jit/serialization/import.h>

#include <iostream>

int main(int /*count*/, char** words) try {
  torch::jit::Module module = torch::jit::load(words[1]);
  std::cout << module.forward({at::ones({1, std::stoi(words[2]), 32, 32})}).toTensor().sizes() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
