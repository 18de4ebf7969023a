#include "plain.h"

#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/targets.h>

#include <hwy/targets.h>

#include <numbers>
#include <random>

namespace tracefold::kernels {
namespace {

std::mt19937& generator() {
  static std::mt19937 numbers;  // NOLINT(bugprone-random-generator-seed): a failure must repeat.
  return numbers;
}

}  // namespace

// Better instruction sets have lower bits.
void Kernel::SetUp() {
  hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(GetParam() - 1));
  generator().seed();  // NOLINT(bugprone-random-generator-seed): a test must not depend on those before it.
}

void Kernel::TearDown() { hwy::SetSupportedTargetsForTest(0); }

double draw(double low, double high) { return std::uniform_real_distribution(low, high)(generator()); }

double sum_over(int64_t count, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

double activated(const Activation& activation, double x) {
  switch (activation.kind) {
    using enum Activation::Kind;
    case Clamp:
      return std::clamp<double>(x, activation.min, activation.max);
    case LeakyRelu:
      return x > 0 ? x : x * activation.slope;
    case Sigmoid:
      return 1 / (1 + std::exp(-x));
    case Tanh:
      return std::tanh(x);
    case Mish:
      return x * std::tanh(std::log1p(std::exp(x)));
    case Hardswish:
      return x * activated({Hardsigmoid}, x);
    case Hardsigmoid:
      return std::clamp((x + 3) / 6, 0.0, 1.0);
    case Silu:
      return x * activated({Sigmoid}, x);
    case Gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case GeluTanh:
      return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) / 2;
    case Abs:
      return std::abs(x);
    case Square:
      return x * x;
    case Sqrt:
      return std::sqrt(x);
    case Rsqrt:
      break;
  }
  return 1 / std::sqrt(x);
}

double finished(const Epilogue& epilogue, double x, int64_t row, int64_t column) {
  if (epilogue.addend.data != nullptr) x = activated(epilogue.first, x) + epilogue.addend[row][column];
  return activated(epilogue.last, x);
}

int64_t output_side(const Sweep& sweep, int64_t side) {
  return ((side + sweep.pad_begin + sweep.pad_end - sweep.reach()) / sweep.stride) + 1;
}

int64_t pixel_under(const Sweep& sweep, int64_t side, int64_t output, int64_t tap) {
  const int64_t y = sweep.first(output / output_side(sweep, side)) + (tap / sweep.taps * sweep.dilation);
  const int64_t x = sweep.first(output % output_side(sweep, side)) + (tap % sweep.taps * sweep.dilation);
  return std::min(x, y) >= 0 && std::max(x, y) < side ? (y * side) + x : -1;
}

namespace {

INSTANTIATE_TEST_SUITE_P(On, Kernel, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& set) { return hwy::TargetName(set.param); });

}  // namespace
}  // namespace tracefold::kernels
