#pragma once

#include <tracefold/generator.h>

#include <random>

namespace tracefold::serving {

/// Chooses the tokens of one conversation. Its draws do not depend on what else runs.
class Sampler {
 public:
  /// `number` tells apart the prompts that share a seed. Throws an Error for a setting out of range.
  Sampler(const Sampling& sampling, uint32_t number);

  /// From one contiguous row. Throws an Error if it has a NaN, or its largest is infinite.
  int64_t choose(const at::Tensor& logits);

 private:
  int64_t draw(std::span<const float> weights);

  double temperature_;
  double top_p_;
  std::mt19937_64 random_;
};

}  // namespace tracefold::serving
