#include <tracefold/passes/weights/rounding.h>

#include <ATen/Parallel.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <cmath>

// With sanitizers, Clang cannot vectorize the loop that asks for it.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

namespace tracefold {
namespace {

constexpr int64_t kGroup = DecompressAttrs::kGroup;

// `level * scale + offset`. Both are stored as bfloat16, so levels are chosen after they are rounded.
struct Grid {
  Grid(float wanted_scale, float wanted_offset)
      : scale(c10::BFloat16(wanted_scale)),
        offset(c10::BFloat16(wanted_offset)),
        inverse(scale >= std::numeric_limits<float>::min() ? 1 / scale : 0) {}

  [[gnu::always_inline]] float level(float x, float lowest, float highest) const {
    constexpr float kMagic = 0x1.8p23F;  // Adding it rounds to an integer.
    const float nearest = (((x - offset) * inverse) + kMagic) - kMagic;
    const float above = nearest > lowest ? nearest : lowest;
    return above < highest ? above : highest;
  }

  float scale;
  float offset;
  float inverse;
};

// The sums for a least-squares line through the points (level, weight), and the error of the grid itself.
struct Fit {
  float error = 0;
  float levels = 0;
  float squares = 0;
  float products = 0;
};

#if defined(__x86_64__) && defined(__linux__)
[[gnu::target_clones("avx2", "default")]]
#endif
Fit fit_of(const Grid& grid, const float* x, const float* importance) {
  float error = 0;
  float levels = 0;
  float squares = 0;
  float products = 0;
#pragma omp simd reduction(+ : error, levels, squares, products)
  for (int64_t i = 0; i < kGroup; ++i) {
    const float level = grid.level(x[i], 0, 15);
    const float miss = ((level * grid.scale) + grid.offset - x[i]) * grid.inverse;
    error += importance[i] * miss * miss;
    levels += importance[i] * level;
    squares += importance[i] * level * level;
    products += importance[i] * level * x[i];
  }
  return {error, levels, squares, products};
}

// The grid from the least to the largest weight is seldom the best. A few narrower and wider ones each assign the
// levels, and the line through those gives another.
Grid best_grid(const float* x, const float* importance, int64_t count) {
  const auto [low, high] = std::ranges::minmax(std::span(x, count));
  float total = 0;
  float sum = 0;
  for (int64_t i = 0; i < kGroup; ++i) {
    total += importance[i];
    sum += importance[i] * x[i];
  }
  Grid best((high - low) / 15, low);
  if (best.inverse == 0) return best;
  const auto error_of = [&, unit = best.inverse](const Grid& grid) {
    return grid.inverse != 0 ? fit_of(grid, x, importance).error * (grid.scale * unit) * (grid.scale * unit)
                             : INFINITY;
  };
  float least = error_of(best);
  constexpr std::array<std::pair<float, float>, 7> kStepsPastTheEnds{
      {{0, 0}, {0.4F, 0.4F}, {0.6F, 0}, {0, 0.6F}, {-0.3F, 0.3F}, {0.3F, -0.3F}, {-0.3F, -0.3F}}};
  for (const auto& [below, above] : kStepsPastTheEnds) {
    const float step = (high - low) / (15 + below + above);
    const Fit fit = fit_of({step, low + (below * step)}, x, importance);
    const float scale =
        ((total * fit.products) - (fit.levels * sum)) / ((total * fit.squares) - (fit.levels * fit.levels));
    const Grid line(scale, (sum - (scale * fit.levels)) / total);
    if (const float error = error_of(line); error < least) std::tie(best, least) = std::tuple(line, error);
  }
  return best;
}

Grid round_to_nibbles(const float* x, const float* importance, int64_t count, uint8_t* bytes) {
  const Grid grid = best_grid(x, importance, count);
  for (int64_t i = 0; i < kGroup / 2; ++i)
    bytes[i] = static_cast<uint8_t>(grid.level(x[i], 0, 15) + (16 * grid.level(x[i + (kGroup / 2)], 0, 15)));
  return grid;
}

Grid round_to_bytes(const float* x, uint8_t* bytes) {
  float largest = 0;
  for (int64_t i = 0; i < kGroup; ++i) largest = std::max(largest, std::abs(x[i]));
  const Grid grid(largest / 127, 0);
  for (int64_t i = 0; i < kGroup; ++i) bytes[i] = static_cast<int8_t>(grid.level(x[i], -127, 127));
  return grid;
}

}  // namespace

std::array<at::Tensor, 3> round_matrix(const at::Tensor& matrix, int64_t bits, const at::Tensor& importance) {
  if (bits == 16) return {matrix.to(at::kBFloat16).contiguous()};
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  const int64_t groups = (columns + kGroup - 1) / kGroup;
  const auto padded = [&](const at::Tensor& tensor) {
    const at::Tensor floats = tensor.to(at::kCPU, at::kFloat);
    return (columns % kGroup == 0 ? floats : at::constant_pad_nd(floats, {0, (groups * kGroup) - columns}))
        .contiguous();
  };
  const at::Tensor source = padded(matrix);
  const at::Tensor shares = padded(importance);
  const at::Tensor values = at::empty({rows, groups, kGroup * bits / 8}, bits == 8 ? at::kChar : at::kByte);
  const at::Tensor scales = at::empty({rows, groups, 1}, at::kBFloat16);
  const at::Tensor offsets = at::empty({rows, groups, 1}, at::kBFloat16);

  constexpr int64_t kLeastGroupsOfTask = 1024;
  at::parallel_for(0, rows * groups, kLeastGroupsOfTask, [&](int64_t begin, int64_t end) {
    const auto* all_floats = source.const_data_ptr<float>();
    const auto* all_shares = shares.const_data_ptr<float>();
    auto* all_scales = scales.mutable_data_ptr<c10::BFloat16>();
    auto* all_offsets = offsets.mutable_data_ptr<c10::BFloat16>();
    auto* bytes = static_cast<uint8_t*>(values.mutable_data_ptr());
    for (int64_t group = begin; group < end; ++group) {
      const float* x = all_floats + (group * kGroup);
      const int64_t first = group % groups * kGroup;
      const Grid grid = bits == 8 ? round_to_bytes(x, bytes + (group * kGroup))
                                  : round_to_nibbles(x, all_shares + first, std::min(kGroup, columns - first),
                                                     bytes + (group * kGroup / 2));
      all_scales[group] = grid.scale;
      all_offsets[group] = grid.offset;
    }
  });
  return {values.to(matrix.device()), scales.to(matrix.device()),
          bits == 4 ? offsets.to(matrix.device()) : at::Tensor()};
}

}  // namespace tracefold
