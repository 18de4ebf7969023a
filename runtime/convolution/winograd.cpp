// Winograd's convolution, a block of tiles of one group at a time: its input is transformed once; then, for each
// block of output channels, come one product for each position, and the output transform. The direct method then
// computes the results of uneven tiles again.
#include <tracefold/runtime/convolution/winograd.h>

#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/convolution/winograd_choice.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::kTileRows;
using kernels::kWinogradColumns;
using kernels::Piece;
using kernels::Point;
using kernels::Range;
using kernels::round_up;
using kernels::Rows;
using kernels::Tiling;

// Keeps the rows of different positions out of each other's cache sets.
constexpr int64_t kStagger = 16;

Piece piece_at(const LayerShape& shape, const Point& first) {
  Piece piece{};
  for (size_t axis = 0; axis < first.size(); ++axis)
    piece.shift.at(axis) = shape.sweeps.at(axis).first(0) + (first.at(axis) * shape.sweeps.at(axis).dilation);
  for (int64_t i = 0; i < std::ssize(piece.rows); ++i) {
    const Point tap{first[0], first[1] + (i / 3), first[2] + (i % 3)};
    piece.rows.at(i) =
        tap[1] < shape.taps()[1] && tap[2] < shape.taps()[2] ? shape.index_of(tap) * shape.inputs : Piece::kNoRow;
  }
  return piece;
}

std::vector<Piece> pieces_of(const LayerShape& shape, const Tiling& tiling) {
  const Point taps = shape.taps();
  const Point step = taps_of_piece(tiling);
  std::vector<Piece> pieces;
  for (int64_t z = 0; z < taps[0]; z += step[0]) {
    for (int64_t y = 0; y < taps[1]; y += step[1]) {
      for (int64_t x = 0; x < taps[2]; x += step[2]) pieces.push_back(piece_at(shape, {z, y, x}));
    }
  }
  return pieces;
}

std::vector<std::pair<int64_t, int64_t>> positions_by_form(const Tiling& tiling) {
  std::vector<std::pair<int64_t, int64_t>> positions;
  positions.reserve(tiling.positions());
  for (int64_t position = 0; position < tiling.positions(); ++position)
    positions.emplace_back(tiling.form_of(position), position);
  std::ranges::sort(positions);
  return positions;
}

class Winograd {
 public:
  Winograd(Binder& binder, const Convolution& convolution, const View& x, const Tiling& tiling)
      : convolution_(convolution),
        direct_(binder, convolution, x, /*may_join_taps=*/false),
        tiling_(tiling),
        pieces_(pieces_of(shape(), tiling)),
        positions_(positions_by_form(tiling)),
        depth_(std::ssize(pieces_) * shape().inputs),
        weights_(transformed_weights()),
        gains_(find_gains()),
        zeros_(static_cast<const float*>(convolution.layer.padding())) {
    // A block should fit the second-level cache, but have enough tiles to make up for reading all the weights.
    constexpr int64_t kBlockFloats = kernels::kLevel2Floats * 5 / 8;
    const int64_t least = (weights_.stride > 4 * kBlockFloats ? 5 : 3) * kTileRows;
    const int64_t tiles = convolution.images * tiling.count();
    const int64_t threads =
        binder.threads_for(static_cast<double>(shape().groups) * cycles_with(convolution, tiling));
    const bool cuts_group = shape().groups == 1 && tiles < threads * least;
    tasks_ = {threads, {tiles}, {shape().columns(), cuts_group ? kWinogradColumns : shape().outputs}, kCostOfLoad};
    const int64_t floats_of_tile = tiling.positions() * (depth_ + std::min(kWinogradColumns, padded_outputs()));
    block_ = std::clamp(kBlockFloats / floats_of_tile / kTileRows * kTileRows, least, kernels::kMostBlockRows);
    block_ = std::min(block_, round_up(tasks_.most_rows(), kTileRows));
    tasks_ = tasks_.in_pieces({block_, kTileRows}, {shape().columns()});
  }

  const Tasks& tasks() const { return tasks_; }
  // For each task.
  int64_t scratch_floats() const { return tiling_.positions() * (input_stride() + product_stride()); }

  void run(const Frame& frame, const Task& task, const kernels::Output& out, float* scratch) const {
    const int64_t blocks = ceil_div(task.rows.size(), block_);
    const int64_t outputs = shape().outputs;
    for (int64_t block = 0; block < blocks; ++block) {
      const Range tiles = task.rows.part(block, blocks, kTileRows);
      for (int64_t group = task.columns.begin / outputs; group * outputs < task.columns.end; ++group) {
        const int64_t first = group * outputs;
        const Range columns{std::max<int64_t>(task.columns.begin - first, 0),
                            std::min(task.columns.end - first, outputs)};
        const kernels::Volumes in{frame.floats(direct_.input()).from(0, group * shape().inputs), convolution_.in,
                                  shape().inputs};
        std::array<bool, kernels::kMostBlockRows> is_uneven{};
        kernels::winograd_input(in, tiling_, pieces_, tiles, zeros_, {scratch, input_stride()},
                                {gains_[group], is_uneven.data()});
        multiply_block(tiles, group, columns, out.from(0, first), scratch);
        run_directly(frame, tiles, is_uneven.data(), {first + columns.begin, first + columns.end}, out);
      }
    }
  }

 private:
  const LayerShape& shape() const { return convolution_.shape(); }
  int64_t padded_outputs() const { return round_up(shape().outputs, kernels::lanes()); }
  int64_t input_stride() const { return (block_ * round_up(depth_, kernels::lanes())) + kStagger; }
  int64_t product_stride() const { return (block_ * std::min(kWinogradColumns, padded_outputs())) + kStagger; }

  // A row of so many floats for each group, which `fill` makes from that group's panels.
  Rows<const float> derive(const Form& form, int64_t floats, const auto& fill) const {
    const PackedLayer& layer = convolution_.layer;
    const auto make = [&] {
      std::shared_ptr<std::byte> memory = layer.weights().slab().take(shape().groups * floats * sizeof(float));
      const Rows<float> rows{reinterpret_cast<float*>(memory.get()), floats};
      for (int64_t group = 0; group < shape().groups; ++group)
        fill(layer.panels() + (group * shape().depth() * padded_outputs()), rows[group]);
      return memory;
    };
    return {reinterpret_cast<const float*>(layer.weights().derived(layer.weight(), form, make).get()), floats};
  }

  Rows<const float> transformed_weights() const {
    const Form form{Form::Kind::WinogradWeights,
                    {shape().groups, tiling_.tile[1], tiling_.tile[2], tiling_.strides[2]}};
    return derive(form, tiling_.forms() * depth_ * padded_outputs(), [&](const float* panels, float* transformed) {
      kernels::winograd_weights(tiling_, pieces_, panels, shape().depth(), shape().inputs, shape().outputs,
                                transformed);
    });
  }

  Rows<const float> find_gains() const {
    return derive({Form::Kind::WinogradGains, {shape().groups}}, shape().inputs,
                  [&](const float* panels, float* gains) {
                    kernels::winograd_gains(panels, shape().depth(), shape().inputs, shape().outputs, gains);
                  });
  }

  // The transformed tiles are the rows of one product for each position. The columns and `out` start at the group's
  // first.
  void multiply_block(Range tiles, int64_t group, Range columns, const kernels::Output& out, float* scratch) const {
    const Rows<float> inputs{scratch, input_stride()};
    const Rows<float> products{inputs[tiling_.positions()], product_stride()};
    kernels::RowTable table;
    kernels::Product product{
        kernels::rows_of({scratch, round_up(depth_, kernels::lanes())}, depth_, {0, tiles.size()}, table)};
    for (int64_t column = columns.begin; column < columns.end; column += kWinogradColumns) {
      const kernels::Volumes part{out.out.floats().from(0, column), convolution_.out,
                                  std::min(kWinogradColumns, columns.end - column)};
      const int64_t width = round_up(part.channels, kernels::lanes());
      const Rows<const float> forms{weights_[group] + (column * tiling_.forms() * depth_), width * depth_};
      for (const auto& [form, position] : positions_) {
        product.left.shift = position * inputs.stride;
        product.right = {reinterpret_cast<const std::byte*>(forms[form]), depth_, width};
        product.out.out = {products[position], width};
        kernel_->multiply(product);
      }
      kernels::winograd_output(products, tiling_, tiles, out.bias + column, out.epilogue().from(0, column), part);
    }
  }

  // Neighbouring results go together, since each run reads all the weights.
  void run_directly(const Frame& frame, Range tiles, const bool* is_uneven, Range columns,
                    const kernels::Output& out) const {
    std::vector<int64_t> pixels;
    for (int64_t tile = 0; tile < tiles.size(); ++tile) {
      if (!is_uneven[tile]) continue;
      const auto [image, corner] = tiling_.corner_of(tiles.begin + tile);
      for (int64_t y = 0; y < tiling_.results_from(corner, 1); ++y) {
        for (int64_t x = 0; x < tiling_.results_from(corner, 2); ++x) {
          const Point place{corner[0], corner[1] + (y * tiling_.gaps[1]), corner[2] + (x * tiling_.gaps[2])};
          pixels.push_back(kernels::Volumes{.sizes = convolution_.out}.pixel_at(image, place));
        }
      }
    }
    std::ranges::sort(pixels);
    for (size_t begin = 0, end = 1; begin < pixels.size(); begin = end++) {
      while (end < pixels.size() && pixels[end] == pixels[end - 1] + 1) ++end;
      direct_.compute(frame, {pixels[begin], pixels[end - 1] + 1}, columns, out.from(pixels[begin]));
    }
  }

  Convolution convolution_;
  Direct direct_;
  const kernels::MicroKernel* kernel_ = &plain_float_kernel();
  Tiling tiling_;
  std::vector<Piece> pieces_;
  std::vector<std::pair<int64_t, int64_t>> positions_;  // Each after its form, in the order of the weights.
  int64_t depth_;
  // Both have a row for each group.
  Rows<const float> weights_;
  Rows<const float> gains_;
  const float* zeros_;
  Tasks tasks_;
  int64_t block_ = 0;
};

}  // namespace

bool add_winograd_step(Binder& binder, const Convolution& convolution, const View& x,
                       const Destination& destination) {
  const std::optional<Tiling> tiling = choose_tiling(convolution);
  if (!tiling) return false;
  const Winograd winograd(binder, convolution, x, *tiling);
  const Matrix scratch = binder.allocate_scratch(winograd.tasks(), winograd.scratch_floats());
  std::string name =
      fmt::format("winograd {}x{}{}", tiling->tile[1], tiling->tile[2], tiling->strides[2] > 1 ? " strided" : "");
  binder.add_step(convolution.work(std::move(name)), winograd.tasks(),
                  [winograd, destination, scratch](const Frame& frame, const Task& task) {
                    winograd.run(frame, task, destination.at(frame), frame.floats(scratch)[task.index]);
                  });
  return true;
}

}  // namespace tracefold::runtime
