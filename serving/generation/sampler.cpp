#include <tracefold/serving/generation/sampler.h>

#include <tracefold/core/support/error.h>

#include <numeric>

namespace tracefold::serving {
namespace {

std::mt19937_64 seeded(const Sampling& sampling, uint32_t number) {
  const uint64_t seed = sampling.seed ? *sampling.seed : std::random_device()();
  std::seed_seq words{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32U), number};
  return std::mt19937_64(words);
}

std::span<const float> floats_of(const at::Tensor& row) {
  return {row.const_data_ptr<float>(), static_cast<size_t>(row.numel())};
}

// The fewest likeliest tokens whose weights reach this share of the total.
Tokens nucleus(std::span<const float> weights, double share) {
  const double total = std::reduce(weights.begin(), weights.end(), 0.0);
  // All that lie under this weigh too little to be needed, which spares sorting most of the vocabulary.
  const double least = (1 - share) * total / static_cast<double>(weights.size());
  Tokens tokens;
  for (int64_t token = 0; token < std::ssize(weights); ++token) {
    if (weights[token] >= least && weights[token] > 0) tokens.push_back(token);
  }
  if (share == 1) return tokens;
  std::ranges::stable_sort(tokens, std::greater(), [&](int64_t token) { return weights[token]; });
  double sum = 0;
  size_t count = 0;
  while (count < tokens.size() && sum < share * total) sum += weights[tokens[count++]];
  tokens.resize(count);
  return tokens;
}

}  // namespace

Sampler::Sampler(const Sampling& sampling, uint32_t number)
    : temperature_(sampling.temperature), top_p_(sampling.top_p), random_(seeded(sampling, number)) {
  if (!std::isfinite(temperature_) || temperature_ < 0) fail("temperature must be 0 or more, not {}", temperature_);
  if (std::isnan(top_p_) || top_p_ <= 0 || top_p_ > 1) fail("top_p must be over 0 and at most 1, not {}", top_p_);
}

int64_t Sampler::choose(const at::Tensor& logits) {
  const auto largest = logits.max().item<float>();
  if (!std::isfinite(largest))
    fail("the model's logits are not finite; if its cache is in float16, use bfloat16 or float32");
  if (temperature_ >= std::numeric_limits<float>::min())
    return draw(floats_of(logits.sub(largest).div_(std::min<double>(temperature_, 1e30)).exp_()));
  return std::ranges::find(floats_of(logits), largest) - floats_of(logits).begin();
}

int64_t Sampler::draw(std::span<const float> weights) {
  const Tokens tokens = nucleus(weights, top_p_);
  const auto kept = std::views::transform(tokens, [&](int64_t token) { return weights[token]; });
  return tokens.at(std::discrete_distribution<size_t>(kept.begin(), kept.end())(random_));
}

}  // namespace tracefold::serving
