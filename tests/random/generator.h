// Small random graphs, in the text form.
#pragma once

#include <tracefold/core/aten/callee.h>

#include <array>
#include <random>

namespace tracefold::random {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  const auto& pick(const auto& choices) { return choices[between(0, std::ssize(choices) - 1)]; }

 private:
  std::mt19937_64 engine_;
};

struct Sample {
  std::string text;
  std::array<Stack, 2> inputs;  ///< Two calls, which differ in batch and image size.
};

Sample generate(Dice& dice);

}  // namespace tracefold::random
