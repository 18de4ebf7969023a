// Winograd's convolution, a block of tiles of one group at a time: its input is transformed once; then, for each
// block of output channels, come one product for each position, and the output transform. The direct method then
// computes the results of uneven tiles again.
#include <tracefold/runtime/convolution/winograd.h>

#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/convolution/winograd_weights.h>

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
  Winograd(Binder& binder, const Convolution& convolution, const View& x, const WinogradMethod& method)
      : convolution_(convolution),
        direct_(binder, convolution, x, Direct::Use::Plain),
        tiling_(method.tiling),
        widest_range_(method.widest_range),
        pieces_(pieces_of(shape(), tiling_)),
        positions_(positions_by_form(tiling_)),
        depth_(std::ssize(pieces_) * shape().inputs),
        unit_(method.stand_in != nullptr ? std::max(kTileRows, method.stand_in->row_step) : kTileRows),
        gains_(channel_gains(convolution.layer)),
        zeros_(static_cast<const float*>(convolution.layer.padding())) {
    if (method.stand_in != nullptr) {
      rounded_ = rounded_forms(convolution.layer, method);
    } else {
      weights_ = transformed_weights(convolution.layer, tiling_);
    }
    // A block should fit the second-level cache, but have enough tiles to make up for reading all the weights.
    constexpr int64_t kBlockFloats = kernels::kLevel2Floats * 5 / 8;
    const bool has_large_weights = tiling_.forms() * depth_ * padded_outputs() > 4 * kBlockFloats;
    const int64_t least = round_up((has_large_weights ? 5 : 3) * kTileRows, unit_);
    const int64_t tiles = convolution.images * tiling_.count();
    const int64_t threads = binder.threads_for(static_cast<double>(shape().groups) * method.cycles);
    const bool cuts_group = shape().groups == 1 && tiles < threads * least;
    tasks_ = {threads, {tiles}, {shape().columns(), cuts_group ? kWinogradColumns : shape().outputs}, kCostOfLoad};
    const int64_t floats_of_tile = tiling_.positions() * (depth_ + std::min(kWinogradColumns, padded_outputs()));
    block_ = std::clamp(kBlockFloats / floats_of_tile / unit_ * unit_, least, kernels::kMostBlockRows);
    block_ = std::min(block_, round_up(tasks_.most_rows(), unit_));
    tasks_ = tasks_.in_pieces({block_, unit_}, {shape().columns()});
  }

  const Tasks& tasks() const { return tasks_; }
  // For each task.
  int64_t scratch_floats() const {
    return tiling_.positions() * (input_stride() + product_stride() + prepared_stride());
  }

  void run(const Frame& frame, const Task& task, const kernels::Output& out, float* scratch) const {
    const int64_t blocks = ceil_div(task.rows.size(), block_);
    const int64_t outputs = shape().outputs;
    for (int64_t block = 0; block < blocks; ++block) {
      const Range tiles = task.rows.part(block, blocks, unit_);
      for (int64_t group = task.columns.begin / outputs; group * outputs < task.columns.end; ++group) {
        const int64_t first = group * outputs;
        const Range columns{std::max<int64_t>(task.columns.begin - first, 0),
                            std::min(task.columns.end - first, outputs)};
        const kernels::Volumes in{frame.floats(direct_.input()).from(0, group * shape().inputs), convolution_.in,
                                  shape().inputs};
        std::array<bool, kernels::kMostBlockRows> is_uneven{};
        kernels::winograd_input(in, tiling_, pieces_, tiles, zeros_, {scratch, input_stride()},
                                {gains_[group], is_uneven.data(), widest_range_});
        multiply_block(tiles, group, columns, out.from(0, first), scratch, is_uneven.data());
        run_directly(frame, tiles, is_uneven.data(), {first + columns.begin, first + columns.end}, out);
      }
    }
  }

 private:
  const LayerShape& shape() const { return convolution_.shape(); }
  int64_t padded_outputs() const { return round_up(shape().outputs, kernels::lanes()); }
  int64_t input_stride() const { return (block_ * round_up(depth_, kernels::lanes())) + kStagger; }
  int64_t product_stride() const { return (block_ * std::min(kWinogradColumns, padded_outputs())) + kStagger; }
  int64_t prepared_stride() const {
    return rounded_.empty() ? 0 : rounded_.front().stand_in.scratch_floats(block_) + kStagger;
  }

  // The transformed tiles are the rows of one product for each position. The columns and `out` start at the group's
  // first.
  void multiply_block(Range tiles, int64_t group, Range columns, const kernels::Output& out, float* scratch,
                      bool* is_uneven) const {
    const Rows<float> prepared{scratch + (tiling_.positions() * input_stride()), prepared_stride()};
    const Rows<float> products{prepared[tiling_.positions()], product_stride()};
    kernels::RowTable table;
    kernels::RowBlock left =
        kernels::rows_of({scratch, round_up(depth_, kernels::lanes())}, depth_, {0, tiles.size()}, table);
    for (int64_t column = columns.begin; column < columns.end; column += kWinogradColumns) {
      const kernels::Volumes part{out.out.floats().from(0, column), convolution_.out,
                                  std::min(kWinogradColumns, columns.end - column)};
      const int64_t width = round_up(part.channels, kernels::lanes());
      for (const auto& [form, position] : positions_) {
        left.shift = position * input_stride();
        const kernels::Output sums{.out = {products[position], width}};
        if (rounded_.empty()) {
          const float* panels = weights_[group] + (((column * tiling_.forms()) + (form * width)) * depth_);
          kernel_->multiply({left, {reinterpret_cast<const std::byte*>(panels), depth_, width}, sums});
          continue;
        }
        const kernels::StandIn& stand_in = rounded_[(group * tiling_.forms()) + form].stand_in;
        if (column == columns.begin) stand_in.prepare(left, 0, prepared[position], is_uneven);
        stand_in.multiply(left, {column, column + width}, sums, prepared[position]);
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
      direct_.compute(frame, {pixels[begin], pixels[end - 1] + 1}, columns, out.from(pixels[begin]), nullptr);
    }
  }

  Convolution convolution_;
  Direct direct_;
  const kernels::MicroKernel* kernel_ = &plain_float_kernel();
  Tiling tiling_;
  float widest_range_;
  std::vector<Piece> pieces_;
  std::vector<std::pair<int64_t, int64_t>> positions_;  // Each after its form, in the order of the weights.
  int64_t depth_;
  int64_t unit_;  // Of tiles.
  Rows<const float> gains_;
  // One of these two is empty.
  Rows<const float> weights_;
  std::span<const RoundedWeight> rounded_;
  const float* zeros_;
  Tasks tasks_;
  int64_t block_ = 0;
};

}  // namespace

bool add_winograd_step(Binder& binder, const Convolution& convolution, const View& x,
                       const Destination& destination) {
  std::optional<WinogradMethod> method =
      choose_winograd(convolution, most_noise(convolution.layer.expr().precision()));
  const bool is_refused =
      method && method->stand_in != nullptr && rounded_forms(convolution.layer, *method).empty();
  if (is_refused) method = choose_winograd(convolution, 0);
  if (!method) return false;
  const Winograd winograd(binder, convolution, x, *method);
  const Matrix scratch = binder.allocate_scratch(winograd.tasks(), winograd.scratch_floats());
  const Tiling& tiling = method->tiling;
  Work work = convolution.work(
      fmt::format("winograd {}x{}{}", tiling.tile[1], tiling.tile[2], tiling.strides[2] > 1 ? " strided" : ""));
  if (method->stand_in != nullptr) work = in_arithmetic(std::move(work), *method->stand_in);
  if (is_refused) work.why_slow = kUnfitWeight;
  binder.add_step(std::move(work), winograd.tasks(),
                  [winograd, destination, scratch](const Frame& frame, const Task& task) {
                    winograd.run(frame, task, destination.at(frame), frame.floats(scratch)[task.index]);
                  });
  return true;
}

}  // namespace tracefold::runtime
