// Winograd's convolution, a block of tiles at a time: the block's input is transformed once; then, for each block
// of output channels, come one product for each position, and the output transform.
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/stage.h>
#include <tracefold/runtime/parallel.h>

#include <atomic>
#include <cmath>
#include <numeric>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::kTileRows;
using kernels::kWinogradColumns;
using kernels::Range;
using kernels::round_up;
using kernels::Rows;
using kernels::Tiling;

// Keeps the rows of different positions out of each other's cache sets.
constexpr int64_t kStagger = 16;

Tiling tiling_of(const Stage& stage, int64_t size) {
  return {size, ceil_div(stage.out.width, size), ceil_div(stage.out.height, size)};
}

// The cost model, in cycles. A tile size of 1 stands for the direct method.
double cycles_with(const Stage& stage, int64_t size) {
  constexpr double kWeightsPerCycle = 0.8;  // From memory.
  constexpr double kCyclesToTransform = 3;  // One vector.
  const auto lanes = static_cast<double>(kernels::lanes());
  const Tiling tiling = tiling_of(stage, size);
  const auto tiles = static_cast<double>(stage.in.images * tiling.across * tiling.down);
  const double positions = size == 1 ? 9 : static_cast<double>(tiling.positions());
  const auto inputs = static_cast<double>(stage.in.channels);
  const double output_vectors = std::ceil(static_cast<double>(stage.out.channels) / lanes);
  const double weights = positions * inputs * output_vectors * lanes;
  const double products = std::max(tiles * weights / (2 * lanes), weights / kWeightsPerCycle);
  if (size == 1) return products;
  return (1.15 * products) +
         (kCyclesToTransform * tiles * positions * (std::ceil(inputs / lanes) + output_vectors));
}

class Winograd {
 public:
  Winograd(const Builder& builder, const Stage& stage, int64_t size)
      : stage_(stage),
        tiling_(tiling_of(stage, size)),
        tiles_(stage.in.images * tiling_.across * tiling_.down),
        padded_inputs_(round_up(stage.in.channels, kernels::lanes())),
        bias_(padded_bias(builder, *stage.expr)),
        zeros_(padded_zeros(builder, *stage.expr, stage.in.channels)),
        direct_(stage.product(builder, stage.in.channels)),
        tasks_(builder.tasks_for(cycles_with(stage, size))) {
    const int64_t floats = tiling_.positions() * stage.in.channels * round_up(stage.out.channels, kernels::lanes());
    const float* panels = builder.weights().packed(*stage.expr);
    weights_ = builder.weights().derived(
        *stage.expr->operand(1), fmt::format("winograd {}", size), floats, [&](float* transformed) {
          kernels::winograd_weights(size, panels, stage.in.channels, stage.out.channels, transformed);
        });
    // A block should fit the second-level cache, but have enough tiles to make up for reading all the weights.
    constexpr int64_t kBlockFloats = 80 << 10;
    const int64_t least = (floats > 4 * kBlockFloats ? 5 : 3) * kTileRows;
    block_ = std::clamp(
        kBlockFloats / (tiling_.positions() * (padded_inputs_ + kWinogradColumns)) / kTileRows * kTileRows, least,
        kernels::kMostGemmRows);
    const int64_t column_blocks = ceil_div(stage.out.channels, kWinogradColumns);
    column_parts_ = tiles_ < tasks_ * least ? std::gcd(tasks_, column_blocks) : 1;
    block_ = std::min(block_, round_up(ceil_div(tiles_, tasks_ / column_parts_), kTileRows));
  }

  Ints scratch_sizes() const { return {tasks_, tiling_.positions() * (input_stride() + product_stride())}; }

  void run(const Frame& frame, Rows<float> in, Rows<float> out, Rows<float> scratch) const {
    const kernels::Epilogue epilogue = stage_.epilogue.at(frame);
    std::atomic<bool> is_finite = true;
    parallel(tasks_, [&](int64_t task) {
      const Range tiles = Range{0, tiles_}.part(task / column_parts_, tasks_ / column_parts_);
      const Range columns =
          Range{0, stage_.out.channels}.part(task % column_parts_, column_parts_, kWinogradColumns);
      const int64_t blocks = ceil_div(tiles.size(), block_);
      for (int64_t block = 0; block < blocks; ++block) {
        if (!run_block(in, tiles.part(block, blocks, kTileRows), columns, epilogue, out, scratch[task]))
          is_finite = false;
      }
    });
    if (!is_finite) run_direct(frame, in, epilogue, out);
  }

 private:
  int64_t input_stride() const { return (block_ * padded_inputs_) + kStagger; }
  int64_t product_stride() const { return (block_ * kWinogradColumns) + kStagger; }

  bool run_block(Rows<float> in, Range tiles, Range columns, const kernels::Epilogue& epilogue, Rows<float> out,
                 float* scratch) const {
    const Rows<float> inputs{scratch, input_stride()};
    const Rows<float> products{inputs[tiling_.positions()], product_stride()};
    const int64_t depth = stage_.in.channels;
    kernels::winograd_input(stage_.in.image(in, 0), stage_.window, tiling_, tiles, zeros_, inputs);
    bool is_finite = true;
    for (int64_t column = columns.begin; column < columns.end; column += kWinogradColumns) {
      kernels::Image part = stage_.out.image(out.from(0, column), 0);
      part.channels = std::min(kWinogradColumns, columns.end - column);
      const int64_t width = round_up(part.channels, kernels::lanes());
      const Rows<const float> weights{weights_ + (column * tiling_.positions() * depth), width * depth};
      for (int64_t position = 0; position < tiling_.positions(); ++position) {
        kernels::gemm({inputs[position], padded_inputs_, depth}, {0, tiles.size()}, weights[position], width,
                      nullptr, {}, {products[position], kWinogradColumns});
      }
      is_finite =
          kernels::winograd_output(products, tiling_, tiles, bias_ + column, epilogue.from(0, column), part) &&
          is_finite;
    }
    return is_finite;
  }

  // The transforms turn an infinity into NaN, and spread both over a tile. The direct method gives ATen's answer.
  void run_direct(const Frame& frame, Rows<float> in, const kernels::Epilogue& epilogue, Rows<float> out) const {
    const Extent padded = stage_.padded_input();
    std::vector<float> copy(padded.pixels() * padded.channels);
    for (int64_t image = 0; image < padded.images; ++image) {
      const kernels::Image from = stage_.in.image(in, image);
      const kernels::Image to = padded.image<float>({copy.data(), padded.channels}, image);
      for (int64_t y = 0; y < from.height; ++y) {
        kernels::copy(from.row(y), 1, to.row(y + stage_.window.y.pad_begin).from(stage_.window.x.pad_begin),
                      from.width, from.channels);
      }
    }
    direct_.compute_all(frame, copy.data(), stage_.out.pixels(), epilogue, out, {}, tasks_);
  }

  Stage stage_;
  Tiling tiling_;
  int64_t tiles_;
  int64_t padded_inputs_;
  const float* bias_;
  const float* zeros_;
  Product direct_;
  int64_t tasks_;
  const float* weights_ = nullptr;
  int64_t block_ = 0;
  int64_t column_parts_ = 1;
};

}  // namespace

bool add_winograd_step(Builder& builder, const Stage& stage, const View& x, const View& out) {
  const auto fits = [](const kernels::Sweep& sweep) {
    return sweep.taps == 3 && sweep.stride == 1 && sweep.dilation == 1;
  };
  if (!builder.config().winograd || stage.kind != Stage::Kind::Dense || stage.expr->attrs<ConvAttrs>().exact ||
      !fits(stage.window.y) || !fits(stage.window.x))
    return false;
  const int64_t size =
      std::ranges::min({1, 2, 4}, {}, [&](int64_t candidate) { return cycles_with(stage, candidate); });
  if (size == 1) return false;
  const Winograd winograd(builder, stage, size);
  const View in = as_pixels(builder, x);
  const View scratch = builder.allocate(winograd.scratch_sizes(), {0, 1});
  builder.add_step(
      fmt::format("winograd {0}x{0}", size), stage.flops(), stage.epilogue.with({in, out, scratch}),
      [=](Frame& frame) { winograd.run(frame, rows_of(frame, in), rows_of(frame, out), rows_of(frame, scratch)); });
  return true;
}

}  // namespace tracefold::runtime
