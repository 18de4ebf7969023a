#include <tracefold/runtime/convolution/winograd_choice.h>

#include <tracefold/core/analysis/filters.h>
#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/convolution/joined_taps.h>
#include <tracefold/runtime/matrix/arithmetic.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Point;
using kernels::Tiling;

std::optional<Tiling> tiling_of(const Convolution& convolution, const Point& tile) {
  Tiling tiling{tile, convolution.out, {}, {1, 1, 1}};
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const kernels::Sweep& sweep = convolution.shape().sweeps.at(axis);
    tiling.strides.at(axis) = sweep.stride;
    if (tile.at(axis) == 1) continue;
    if (sweep.taps < 3 || sweep.stride != convolution.shape().sweeps[2].stride ||
        (sweep.stride > 1 && sweep.dilation > 1))
      return std::nullopt;
    tiling.gaps.at(axis) = sweep.dilation;
  }
  return tiling;
}

int64_t count_pieces(const LayerShape& shape, const Tiling& tiling) {
  const Point taps = shape.taps();
  return taps[0] * ceil_div(taps[1], taps_of_piece(tiling)[1]) * ceil_div(taps[2], 3);
}

// The cost model for one group, in cycles of two vector multiply-adds. Each of its outputs has `sums`, with `steps`
// terms in all.
kernels::Cost cost_of_products(const LayerShape& shape, double sums, double steps, int64_t weight_rows) {
  constexpr double kStepsToFinish = 4;
  const double weights_per_cycle = kernels::cpu().splits_vectors ? 2 : 1.5;  // From memory.
  const int64_t vectors = ceil_div(shape.outputs, kernels::lanes());
  return {(steps + (kStepsToFinish * sums)) * static_cast<double>(vectors) / 2,
          static_cast<double>(weight_rows * vectors * kernels::lanes()) / weights_per_cycle};
}

kernels::Choice choose_kernel(const kernels::ProductSizes& sizes, const kernels::Cost& cost, double most_noise) {
  if (most_noise == 0) return {nullptr, cost.cycles()};
  return choose_stand_in(plain_float_kernel(), sizes, cost, most_noise);
}

double cycles_of_direct(const Convolution& convolution, double most_noise) {
  const LayerShape& shape = convolution.shape();
  const int64_t pixels = convolution.images * kernels::volume_of(convolution.out);
  const double steps = convolution.products_inside() / static_cast<double>(shape.groups * shape.outputs);
  const auto cost_with = [&](double share) {
    return cost_of_products(shape, static_cast<double>(pixels), steps * share,
                            std::min(shape.depth(), static_cast<int64_t>(steps)));
  };
  const double inside = convolution.share_inside();
  const double computed = std::min(inside * convolution.excess_of_tiles(), 1.0);
  const kernels::ProductSizes sizes{pixels, shape.depth(), shape.outputs, 1 - computed,
                                    kernels::volume_of(shape.taps()) / joined_taps(convolution)};
  const double plain = cost_with(share_of_plain_steps(convolution.layer, pixels)).cycles();
  return inside > 0 ? std::min(plain, choose_kernel(sizes, cost_with(computed / inside), most_noise).cycles)
                    : plain;
}

// By how much the transforms multiply the noise of the products, for independent inputs and weights. Along one
// axis, its square is the mean over the results of the sum of (output coefficient * tap length * pixel length)^2,
// over 3. Padding shortens the results more than their noise.
double amplification_of(const Convolution& convolution, const Tiling& tiling) {
  const auto along = [&](size_t axis) {
    if (tiling.tile.at(axis) == 1) return 1.0;
    const double of_four = tiling.strides.at(axis) == 2 ? 1.5 : 3.3;
    return (tiling.tile.at(axis) == 2 ? 1.3 : of_four) / std::pow(convolution.share_inside(axis), 0.25);
  };
  return along(1) * along(2);
}

// A result may then be about four times as noisy as is usual, in a tile whose inputs are uneven.
float widest_range_for(const Tiling& tiling, double noise, double most_noise) {
  const double usual = std::sqrt(static_cast<double>(tiling.positions()) / (tiling.tile[1] > 1 ? 9 : 3));
  const double range = 4 * usual * most_noise / noise;
  return std::min(static_cast<float>(range), kernels::Evenness::kWidestRange);
}

WinogradMethod method_with(const Convolution& convolution, const Tiling& tiling, double most_noise) {
  // One vector. With the most positions, even a small block leaves the second-level cache.
  const double cycles_to_transform = tiling.positions() > 36 ? 6 : 3;
  constexpr double kCostOfSmallProducts = 1.15;
  const LayerShape& shape = convolution.shape();
  const int64_t pieces = count_pieces(shape, tiling);
  const int64_t depth = pieces * shape.inputs;
  const int64_t tiles = convolution.images * tiling.count();
  const auto sums = static_cast<double>(tiles * tiling.positions());
  const int64_t vectors =
      (pieces * ceil_div(shape.inputs, kernels::lanes())) + ceil_div(shape.outputs, kernels::lanes());
  const double amplification = amplification_of(convolution, tiling);
  const auto [stand_in, cycles] =
      choose_kernel({tiles, depth, shape.outputs},
                    cost_of_products(shape, sums, sums * static_cast<double>(depth), tiling.forms() * depth),
                    most_noise / amplification);
  return {tiling, stand_in,
          stand_in != nullptr ? widest_range_for(tiling, amplification * noise_of(*stand_in, depth), most_noise)
                              : kernels::Evenness::kWidestRange,
          (kCostOfSmallProducts * cycles) + (cycles_to_transform * sums * static_cast<double>(vectors))};
}

}  // namespace

Point taps_of_piece(const Tiling& tiling) { return {1, tiling.tile[1] > 1 ? 3 : 1, 3}; }

std::optional<WinogradMethod> choose_winograd(const Convolution& convolution, double most_noise) {
  constexpr int64_t kMostDepth = 4096;  // Beyond it, a block of transformed tiles leaves the cache.
  const LayerShape& shape = convolution.shape();
  const Expr& conv = convolution.layer.expr();
  if (conv.attrs<ConvAttrs>().exact || shape.has_small_groups() || !suits_winograd(conv)) return std::nullopt;
  std::optional<WinogradMethod> best;
  double least = cycles_of_direct(convolution, most_noise);
  for (const Point& tile : {Point{1, 1, 4}, Point{1, 2, 2}, Point{1, 4, 4}}) {
    const std::optional<Tiling> tiling = tiling_of(convolution, tile);
    if (!tiling || count_pieces(shape, *tiling) * shape.inputs > kMostDepth) continue;
    if (const WinogradMethod method = method_with(convolution, *tiling, most_noise); method.cycles < least)
      std::tie(best, least) = std::pair(method, method.cycles);
  }
  return best;
}

}  // namespace tracefold::runtime
