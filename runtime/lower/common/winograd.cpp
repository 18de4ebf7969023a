// Winograd's convolution, a block of tiles at a time: the block's input is transformed once; then, for each block
// of output channels, come one product for each position, and the output transform.
#include <tracefold/runtime/lower/common/winograd.h>

#include <tracefold/runtime/memory/caches.h>
#include <tracefold/runtime/plan/layouts.h>

#include <atomic>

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
  Winograd(const Binder& binder, const Stage& stage, int64_t size)
      : stage_(stage),
        tiling_(tiling_of(stage, size)),
        padded_inputs_(round_up(stage.in.channels, kernels::lanes())),
        direct_(stage.product(stage.in.channels)) {
    const int64_t floats = tiling_.positions() * stage.in.channels * round_up(stage.out.channels, kernels::lanes());
    const float* panels = stage.layer.panels();
    weights_ = stage.layer.weights().derived<float>(
        *stage.expr->operand(1), fmt::format("winograd {}", size), floats, [&](float* transformed) {
          kernels::winograd_weights(size, panels, stage.in.channels, stage.out.channels, transformed);
        });

    // A block should fit the second-level cache, but have enough tiles to make up for reading all the weights.
    constexpr int64_t kBlockFloats = kLevel2Floats * 5 / 8;
    constexpr int64_t kCostOfLoad = 16;
    const int64_t least = (floats > 4 * kBlockFloats ? 5 : 3) * kTileRows;
    const int64_t tiles = stage.in.images * tiling_.across * tiling_.down;
    const int64_t threads = binder.threads_for(cycles_with(stage, size));
    tasks_ = {threads,
              {tiles},
              {stage.out.channels, tiles < threads * least ? kWinogradColumns : stage.out.channels},
              kCostOfLoad};
    block_ = std::clamp(
        kBlockFloats / (tiling_.positions() * (padded_inputs_ + kWinogradColumns)) / kTileRows * kTileRows, least,
        kernels::kMostGemmRows);
    block_ = std::min(block_, round_up(tasks_.most_rows(), kTileRows));
  }

  const Tasks& tasks() const { return tasks_; }
  int64_t scratch_floats() const { return tiling_.positions() * (input_stride() + product_stride()); }

  void run(const Frame& frame, Rows<float> in, Rows<float> out, Rows<float> scratch) const {
    const kernels::Epilogue epilogue = stage_.epilogue.at(frame);
    std::atomic<bool> is_finite = true;
    tasks_.run([&](const Task& task) {
      const int64_t blocks = ceil_div(task.rows.size(), block_);
      for (int64_t block = 0; block < blocks; ++block) {
        if (!run_block(in, task.rows.part(block, blocks, kTileRows), task.columns, epilogue, out,
                       scratch[task.index]))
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
    kernels::winograd_input(stage_.in.image(in, 0), stage_.window, tiling_, tiles, stage_.layer.zeros(), inputs);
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
      is_finite = kernels::winograd_output(products, tiling_, tiles, stage_.layer.bias() + column,
                                           epilogue.from(0, column), part) &&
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
    Tasks(tasks_.count(), {stage_.out.pixels()}).run([&](const Task& task) {
      const int64_t first = task.rows.begin;
      direct_.compute(frame, {copy.data(), task.rows, first, epilogue.from(first), out.from(first)},
                      {0, stage_.out.channels});
    });
  }

  Stage stage_;
  Tiling tiling_;
  int64_t padded_inputs_;
  Product direct_;
  const float* weights_ = nullptr;
  Tasks tasks_;
  int64_t block_ = 0;
};

}  // namespace

bool add_winograd_step(Binder& binder, const Stage& stage, const View& x, const Matrix& out) {
  const auto fits = [](const kernels::Sweep& sweep) {
    return sweep.taps == 3 && sweep.stride == 1 && sweep.dilation == 1;
  };
  if (stage.kind != Stage::Kind::Dense || stage.expr->attrs<ConvAttrs>().exact || !fits(stage.window.y) ||
      !fits(stage.window.x))
    return false;
  const int64_t size =
      std::ranges::min({1, 2, 4}, {}, [&](int64_t candidate) { return cycles_with(stage, candidate); });
  if (size == 1) return false;
  const Winograd winograd(binder, stage, size);
  const Matrix in = as_pixels(binder, x);
  const Matrix scratch = binder.allocate_scratch(winograd.tasks(), winograd.scratch_floats());
  binder.add_step({fmt::format("winograd {0}x{0}", size), stage.work().flops, true, winograd.tasks().count(),
                   winograd.tasks().balance()},
                  [winograd, in, out, scratch](const Frame& frame) {
                    winograd.run(frame, frame.floats(in), frame.floats(out), frame.floats(scratch));
                  });
  return true;
}

}  // namespace tracefold::runtime
