// Winograd's convolution on bytes, a block of tiles at a time: its input is transformed, multiplied and transformed
// back into the sums that the direct method would give, and those are requantized a row of pixels at a time.
#include <tracefold/runtime/convolution/integer_winograd.h>

#include <tracefold/runtime/kernels/convolution/integer_winograd.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::kTilePositions;
using kernels::kTileSide;
using kernels::Range;
using kernels::round_up;
using kernels::Rows;

int64_t tiles_of(const Convolution& convolution) {
  return convolution.images * ceil_div(convolution.out[1], kTileSide) * ceil_div(convolution.out[2], kTileSide);
}

double winograd_cycles(const Convolution& convolution) {
  constexpr double kTilesForWeights = 3;    // What transforming them costs.
  constexpr double kCyclesToTransform = 3;  // One vector.
  const auto lanes = static_cast<double>(kernels::lanes());
  const auto tiles = static_cast<double>(tiles_of(convolution));
  const int64_t outputs = round_up(convolution.shape().outputs, kernels::panel_width());
  const auto weights = static_cast<double>(kTilePositions * round_up(convolution.shape().inputs, 2) * outputs);
  const double vectors = std::ceil(static_cast<double>(convolution.shape().inputs) / (2 * lanes)) +
                         (static_cast<double>(outputs) / lanes);
  return ((tiles + kTilesForWeights) * weights / (3.5 * lanes)) +
         (kCyclesToTransform * tiles * kTilePositions * vectors);
}

// With VNNI, bytes are twice as fast as 16 bits, which leaves little to gain.
bool is_faster(const Convolution& convolution) {
  const LayerShape& shape = convolution.shape();
  const auto fits = [](const kernels::Sweep& sweep) {
    return sweep.taps == 3 && sweep.stride == 1 && sweep.dilation == 1;
  };
  return !kernels::cpu().sums_exactly && shape.spatial_rank == 2 && shape.groups == 1 && !shape.is_transposed &&
         fits(shape.sweeps[1]) && fits(shape.sweeps[2]) &&
         winograd_cycles(convolution) < convolution.work({}).flops / static_cast<double>(10 * kernels::lanes());
}

// A unit holds two channels. Nothing if a sum might not fit.
std::optional<PackedIntegers> pack_pairs(const PackedLayer& layer) {
  const at::Tensor integers = integers_of(layer);
  if (largest_sums(integers.flatten(1)).max().item<int32_t>() > kernels::kMostWeightSum) return std::nullopt;
  const at::Tensor pairs = padded_to(integers, round_up(integers.size(2), 2)).unflatten(2, {-1, 2}).transpose(1, 2);
  const int64_t width = kernels::panel_width();
  return PackedIntegers::of(layer, integers, {pairs.size(0), pairs.size(1) * pairs.size(2), 2, width, width},
                            pairs);
}

View with_padding(Binder& binder, const View& x, const Convolution& convolution) {
  const Dims sizes{x.sizes[0], x.sizes[1], convolution.out[1] + 2, convolution.out[2] + 2};
  if (sizes == x.sizes) return x;
  View padded = binder.allocate_like(x, sizes, channels_last(4));
  const auto& sweeps = convolution.shape().sweeps;
  add_padded_copy(binder, x, {0, 0, sweeps[1].pad_begin, sweeps[2].pad_begin}, 0, padded);
  return padded;
}

class IntegerWinograd {
 public:
  IntegerWinograd(const Binder& binder, const Convolution& convolution, const Matrix& in,
                  const PackedIntegers& packed)
      : height_(convolution.out[1] + 2),
        width_(convolution.out[2] + 2),
        in_(in),
        weight_(&packed.weight),
        requantizer_(packed.requantizer(in.encoding)),
        tile_words_((kTilePositions * round_up(ceil_div(in.columns, 2), kernels::lanes())) + kernels::lanes()),
        columns_(round_up(convolution.shape().outputs, kernels::panel_width())) {
    // A block should fit the second-level cache, but have enough tiles to make up for transforming the weights.
    constexpr int64_t kLeastTiles = 5 * kernels::kTileRows;
    tasks_ = {binder.threads_for(winograd_cycles(convolution)),
              {tiles_of(convolution)},
              {convolution.shape().outputs, kernels::panel_width()},
              kCostOfLoad};
    block_ = std::min(std::max(kernels::kLevel2Floats / 2 / words_of_tile(), kLeastTiles), tasks_.most_rows());
  }

  const Tasks& tasks() const { return tasks_; }
  int64_t scratch_words() const { return kernels::winograd_scratch_words(block_) + (block_ * words_of_tile()); }

  void run(const Frame& frame, const Task& task, const kernels::Output& out, int32_t* scratch) const {
    const kernels::ByteTiling tiling{{frame.bytes(in_).data, height_, width_, in_.columns, in_.stride}};
    const Rows<int32_t> pairs{scratch + kernels::winograd_scratch_words(block_), tile_words_};
    const Rows<int32_t> sums{pairs[block_], kTileSide * block_ * columns_};
    const auto* panels = reinterpret_cast<const int8_t*>(weight_->panels.get()) +
                         weight_->layout.panels.offset_of(task.columns.begin);
    const kernels::Output how = requantizer_(out).from(0, task.columns.begin);
    const int64_t blocks = ceil_div(task.rows.size(), block_);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range tiles = task.rows.part(block, blocks);
      kernels::winograd_input(tiling, tiles, pairs);
      kernels::winograd_sums(pairs, tiles.size(), in_.columns, panels, task.columns.size(), sums, scratch);
      requantize(tiling, tiles, sums, how, task.columns.size());
    }
  }

 private:
  int64_t words_of_tile() const { return tile_words_ + (kTileSide * kTileSide * columns_); }

  static void requantize(const kernels::ByteTiling& tiling, Range tiles, Rows<const int32_t> sums,
                         const kernels::Output& how, int64_t columns) {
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

  // Of the padded input.
  int64_t height_;
  int64_t width_;
  Matrix in_;
  const PackedWeight* weight_;
  Requantizer requantizer_;
  int64_t tile_words_;  // With one more vector, which keeps tiles out of each other's cache sets.
  int64_t columns_;
  Tasks tasks_;
  int64_t block_ = 0;
};

}  // namespace

bool add_integer_winograd_step(Binder& binder, const Convolution& convolution, const View& x,
                               const Destination& destination) {
  if (!is_faster(convolution)) return false;
  const PackedLayer& layer = convolution.layer;
  const auto& packed =
      layer.weights().derived(layer.weight(), {Form::Kind::IntegerWinograd}, [&] { return pack_pairs(layer); });
  if (!packed) return false;
  const IntegerWinograd winograd(binder, convolution, as_pixels(binder, with_padding(binder, x, convolution)),
                                 *packed);
  const Matrix scratch = binder.allocate_scratch(winograd.tasks(), winograd.scratch_words());
  Work work = convolution.work("int8 conv 3x3 winograd");
  work.arithmetic = "int8";
  binder.add_step(std::move(work), winograd.tasks(),
                  [winograd, destination, scratch](const Frame& frame, const Task& task) {
                    winograd.run(frame, task, destination.at(frame),
                                 reinterpret_cast<int32_t*>(frame.floats(scratch)[task.index]));
                  });
  return true;
}

}  // namespace tracefold::runtime
