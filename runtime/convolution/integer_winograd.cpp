// Winograd's convolution on bytes, a block of tiles at a time: its input is transformed, multiplied and transformed
// back into the sums that the direct method would give, and those are requantized a row of pixels at a time.
#include <tracefold/runtime/convolution/integer_winograd.h>

#include <tracefold/runtime/kernels/caches.h>
#include <tracefold/runtime/kernels/convolution/integer_winograd.h>
#include <tracefold/runtime/matrix/integers.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::kTilePositions;
using kernels::kTileSide;
using kernels::Range;
using kernels::round_up;
using kernels::Rows;

int64_t tiles_of(const Stage& stage) {
  return stage.out.images * ceil_div(stage.out.height, kTileSide) * ceil_div(stage.out.width, kTileSide);
}

double winograd_cycles(const Stage& stage) {
  constexpr double kTilesForWeights = 3;    // What transforming them costs.
  constexpr double kCyclesToTransform = 3;  // One vector.
  const auto lanes = static_cast<double>(kernels::lanes());
  const auto tiles = static_cast<double>(tiles_of(stage));
  const int64_t outputs = round_up(stage.out.channels, kernels::panel_width());
  const auto weights = static_cast<double>(kTilePositions * round_up(stage.in.channels, 2) * outputs);
  const double vectors =
      std::ceil(static_cast<double>(stage.in.channels) / (2 * lanes)) + (static_cast<double>(outputs) / lanes);
  return ((tiles + kTilesForWeights) * weights / (3.5 * lanes)) +
         (kCyclesToTransform * tiles * kTilePositions * vectors);
}

// With VNNI, bytes are twice as fast as 16 bits, which leaves little to gain.
bool is_faster(const Stage& stage) {
  const auto fits = [](const kernels::Sweep& sweep) {
    return sweep.taps == 3 && sweep.stride == 1 && sweep.dilation == 1;
  };
  return !kernels::sums_exactly() && fits(stage.window.y) && fits(stage.window.x) &&
         winograd_cycles(stage) < stage.work().flops / static_cast<double>(10 * kernels::lanes());
}

class IntegerWinograd {
 public:
  IntegerWinograd(const Binder& binder, const Stage& stage, const Matrix& in, const Matrix& out)
      : padded_(stage.padded_input()),
        in_(in),
        packed_(pack_for_winograd(stage.layer)),
        requantizer_(in.encoding, packed_.scales, packed_.sums, stage.layer.bias(), stage.epilogue, out),
        tile_words_((kTilePositions * round_up(ceil_div(in.columns, 2), kernels::lanes())) + kernels::lanes()),
        width_(round_up(out.columns, kernels::panel_width())) {
    // A block should fit the second-level cache, but have enough tiles to make up for transforming the weights.
    constexpr int64_t kLeastTiles = 5 * kernels::kTileRows;
    tasks_ = {binder.threads_for(winograd_cycles(stage)),
              {tiles_of(stage)},
              {out.columns, kernels::panel_width()},
              kCostOfLoad};
    block_ = std::min(std::max(kLevel2Floats / 2 / words_of_tile(), kLeastTiles), tasks_.most_rows());
  }

  const Tasks& tasks() const { return tasks_; }
  int64_t scratch_words() const { return kernels::winograd_scratch_words(block_) + (block_ * words_of_tile()); }

  void run(const Frame& frame, const Task& task, int32_t* scratch) const {
    const kernels::ByteTiling tiling{padded_.image(frame.bytes(in_), 0)};
    const Rows<int32_t> pairs{scratch + kernels::winograd_scratch_words(block_), tile_words_};
    const Rows<int32_t> sums{pairs[block_], kTileSide * block_ * width_};
    const int8_t* panels = reinterpret_cast<const int8_t*>(packed_.weights) +
                           (task.columns.begin * kernels::kBytesOfPair * ceil_div(in_.columns, 2));
    const kernels::Requantization how = requantizer_.at(frame).from(0, task.columns.begin);
    const int64_t blocks = ceil_div(task.rows.size(), block_);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range tiles = task.rows.part(block, blocks);
      kernels::winograd_input(tiling, tiles, pairs);
      kernels::winograd_sums(pairs, tiles.size(), in_.columns, panels, task.columns.size(), sums, scratch);
      requantize(tiling, tiles, sums, how, task.columns.size());
    }
  }

 private:
  int64_t words_of_tile() const { return tile_words_ + (kTileSide * kTileSide * width_); }

  static void requantize(const kernels::ByteTiling& tiling, Range tiles, Rows<const int32_t> sums,
                         const kernels::Requantization& how, int64_t columns) {
    const int64_t width = round_up(columns, kernels::panel_width());
    for (int64_t tile = tiles.begin; tile < tiles.end;) {
      const int64_t band = tile / tiling.across();
      const int64_t end = std::min(tiles.end, (band + 1) * tiling.across());
      const int64_t top = band % tiling.down() * kTileSide;
      const int64_t x = tile % tiling.across() * kTileSide;
      for (int64_t y = top; y < std::min(top + kTileSide, tiling.out_height()); ++y) {
        const int64_t pixel = (((band / tiling.down() * tiling.out_height()) + y) * tiling.out_width()) + x;
        kernels::requantize({sums[y - top] + (kTileSide * (tile - tiles.begin) * width), width}, how.from(pixel),
                            std::min(kTileSide * (end - tile), tiling.out_width() - x), columns);
      }
      tile = end;
    }
  }

  Extent padded_;
  Matrix in_;
  PackedIntegers packed_;
  Requantizer requantizer_;
  int64_t tile_words_;  // With one more vector, which keeps tiles out of each other's cache sets.
  int64_t width_;
  Tasks tasks_;
  int64_t block_ = 0;
};

}  // namespace

bool add_integer_winograd_step(Binder& binder, const Stage& stage, const Matrix& in, const Matrix& out) {
  if (!is_faster(stage) || largest_weight_sum(stage.layer) > kernels::kMostWeightSum) return false;
  const IntegerWinograd winograd(binder, stage, in, out);
  const Matrix scratch = binder.allocate_scratch(winograd.tasks(), winograd.scratch_words());
  binder.add_step({"int8 conv 3x3 winograd", stage.work().flops, true}, winograd.tasks(),
                  [winograd, scratch](const Frame& frame, const Task& task) {
                    winograd.run(frame, task, reinterpret_cast<int32_t*>(frame.floats(scratch)[task.index]));
                  });
  return true;
}

}  // namespace tracefold::runtime
