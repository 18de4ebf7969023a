#include <tracefold/runtime/convolution/winograd.h>

#include <tracefold/core/analysis/filters.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/kernels/caches.h>
#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>
#include <tracefold/runtime/matrix/product.h>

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

std::optional<Tiling> tiling_of(const Convolution& convolution, const Point& tile) {
  Tiling tiling{tile, convolution.out, {}, {1, 1, 1}};
  for (size_t axis = 0; axis < tile.size(); ++axis) {
    const kernels::Sweep& sweep = convolution.layer->sweep(axis);
    tiling.strides.at(axis) = sweep.stride;
    if (tile.at(axis) == 1) continue;
    if (sweep.taps < 3 || sweep.stride != convolution.layer->sweep(2).stride ||
        (sweep.stride > 1 && sweep.dilation > 1))
      return std::nullopt;
    tiling.gaps.at(axis) = sweep.dilation;
  }
  return tiling;
}

Point taps_of_piece(const Tiling& tiling) { return {1, tiling.tile[1] > 1 ? 3 : 1, 3}; }

int64_t count_pieces(const DenseLayer& layer, const Tiling& tiling) {
  const Point taps = layer.taps();
  return taps[0] * ceil_div(taps[1], taps_of_piece(tiling)[1]) * ceil_div(taps[2], 3);
}

Piece piece_at(const DenseLayer& layer, const Point& first) {
  Piece piece{};
  for (size_t axis = 0; axis < first.size(); ++axis)
    piece.shift.at(axis) = layer.sweep(axis).first(0) + (first.at(axis) * layer.sweep(axis).dilation);
  for (int64_t i = 0; i < std::ssize(piece.rows); ++i) {
    const Point tap{first[0], first[1] + (i / 3), first[2] + (i % 3)};
    piece.rows.at(i) = tap[1] < layer.taps()[1] && tap[2] < layer.taps()[2] ? layer.row_of(tap) : Piece::kNoRow;
  }
  return piece;
}

std::vector<Piece> pieces_of(const DenseLayer& layer, const Tiling& tiling) {
  const Point taps = layer.taps();
  const Point step = taps_of_piece(tiling);
  std::vector<Piece> pieces;
  for (int64_t z = 0; z < taps[0]; z += step[0]) {
    for (int64_t y = 0; y < taps[1]; y += step[1]) {
      for (int64_t x = 0; x < taps[2]; x += step[2]) pieces.push_back(piece_at(layer, {z, y, x}));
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

// The cost model for one group, in cycles of two vector multiply-adds. Each of its outputs has `sums`, with `steps`
// terms in all.
double cycles_of_products(const DenseLayer& layer, double sums, double steps, int64_t weight_rows) {
  constexpr double kStepsToFinish = 4;
  const double weights_per_cycle = kernels::splits_vectors() ? 2 : 1.5;  // From memory.
  const int64_t vectors = ceil_div(layer.outputs(), kernels::lanes());
  return std::max((steps + (kStepsToFinish * sums)) * static_cast<double>(vectors) / 2,
                  static_cast<double>(weight_rows * vectors * kernels::lanes()) / weights_per_cycle);
}

// A ReLU straight after a layer gives zeros about half of the time, and the direct method leaves them out.
double share_of_direct_steps(const DenseLayer& layer, int64_t pixels) {
  if (layer.attrs().groups > 1 || !layer.weights().is_finite(layer.expr())) return 1;
  const Expr* relu = layer.expr().operand(0)->producer();
  if (relu == nullptr || relu->op() != Op::Clamp || relu->attrs<ClampAttrs>().min != 0) return 1;
  const Expr* before = relu->operand(0)->producer();
  if (before == nullptr || !has_trait(*before, Trait::Layer)) return 1;
  return std::min(kernels::relative_time_of_sparse(0.5, pixels, layer.inputs(), layer.outputs()), 1.0);
}

double cycles_of_direct(const Convolution& convolution) {
  const DenseLayer& layer = *convolution.layer;
  const int64_t pixels = convolution.images * kernels::volume_of(convolution.out);
  const double steps =
      Direct::count_products(convolution) / static_cast<double>(layer.attrs().groups * layer.outputs());
  return cycles_of_products(layer, static_cast<double>(pixels), steps * share_of_direct_steps(layer, pixels),
                            std::min(layer.panel_rows(), static_cast<int64_t>(steps)));
}

double cycles_with(const Convolution& convolution, const Tiling& tiling) {
  // One vector. With the most positions, even a small block leaves the second-level cache.
  const double cycles_to_transform = tiling.positions() > 36 ? 6 : 3;
  constexpr double kCostOfSmallProducts = 1.15;
  const DenseLayer& layer = *convolution.layer;
  const int64_t pieces = count_pieces(layer, tiling);
  const int64_t depth = pieces * layer.inputs();
  const auto sums = static_cast<double>(convolution.images * tiling.count() * tiling.positions());
  const int64_t vectors =
      (pieces * ceil_div(layer.inputs(), kernels::lanes())) + ceil_div(layer.outputs(), kernels::lanes());
  return (kCostOfSmallProducts *
          cycles_of_products(layer, sums, sums * static_cast<double>(depth), tiling.forms() * depth)) +
         (cycles_to_transform * sums * static_cast<double>(vectors));
}

}  // namespace

std::optional<Winograd> Winograd::choose(const Binder& binder, const Convolution& convolution) {
  constexpr int64_t kMostDepth = 4096;  // Beyond it, a block of transformed tiles leaves the cache.
  const DenseLayer& layer = *convolution.layer;
  if (layer.attrs().exact || layer.has_narrow_groups() || !suits_winograd(layer.expr())) return std::nullopt;
  std::optional<Tiling> best;
  double least = cycles_of_direct(convolution);
  for (const Point& tile : {Point{1, 1, 4}, Point{1, 2, 2}, Point{1, 4, 4}}) {
    const std::optional<Tiling> tiling = tiling_of(convolution, tile);
    if (!tiling || count_pieces(layer, *tiling) * layer.inputs() > kMostDepth) continue;
    if (const double cycles = cycles_with(convolution, *tiling); cycles < least)
      std::tie(best, least) = std::pair(tiling, cycles);
  }
  return best ? std::optional(Winograd(binder, convolution, *best)) : std::nullopt;
}

Winograd::Winograd(const Binder& binder, const Convolution& convolution, const Tiling& tiling)
    : convolution_(convolution),
      direct_(binder, convolution, /*joins_taps=*/false),
      tiling_(tiling),
      pieces_(pieces_of(*convolution.layer, tiling)),
      positions_(positions_by_form(tiling)),
      depth_(std::ssize(pieces_) * convolution.layer->inputs()),
      bias_(convolution.layer->bias()) {
  const DenseLayer& layer = *convolution.layer;
  const Value& weight = *layer.expr().operand(1);
  const int64_t groups = layer.attrs().groups;
  const int64_t floats = tiling.forms() * depth_ * padded_outputs();
  const Rows<const float> panels{layer.panels(), layer.panel_rows() * padded_outputs()};
  const auto transform = [&](float* transformed) {
    for (int64_t group = 0; group < groups; ++group)
      kernels::winograd_weights(tiling, pieces_, panels[group], layer.panel_rows(), layer.inputs(), layer.outputs(),
                                transformed + (group * floats));
  };
  weights_ = {
      layer.weights().derived<float>(weight, fmt::format("{} in {}", name(), groups), groups * floats, transform),
      floats};
  const auto find_gains = [&](float* gains) {
    for (int64_t group = 0; group < groups; ++group)
      kernels::winograd_gains(panels[group], layer.panel_rows(), layer.inputs(), layer.outputs(),
                              gains + (group * layer.inputs()));
  };
  gains_ = {layer.weights().derived<float>(weight, fmt::format("gains in {}", groups), groups * layer.inputs(),
                                           find_gains),
            layer.inputs()};
  zeros_ = zeros_for(layer.expr(), layer.weights());

  // A block should fit the second-level cache, but have enough tiles to make up for reading all the weights.
  constexpr int64_t kBlockFloats = kLevel2Floats * 5 / 8;
  const int64_t least = (floats > 4 * kBlockFloats ? 5 : 3) * kTileRows;
  const int64_t tiles = convolution.images * tiling.count();
  const int64_t threads = binder.threads_for(static_cast<double>(groups) * cycles_with(convolution, tiling));
  tasks_ = {threads,
            {tiles},
            {groups * layer.outputs(), groups == 1 && tiles < threads * least ? kWinogradColumns : layer.outputs()},
            kCostOfLoad};
  block_ =
      std::clamp(kBlockFloats / (tiling.positions() * (depth_ + std::min(kWinogradColumns, padded_outputs()))) /
                     kTileRows * kTileRows,
                 least, kernels::kMostGemmRows);
  block_ = std::min(block_, round_up(tasks_.most_rows(), kTileRows));
  tasks_ = tasks_.in_pieces({block_, kTileRows}, {groups * layer.outputs()});
}

int64_t Winograd::input_stride() const { return (block_ * round_up(depth_, kernels::lanes())) + kStagger; }
int64_t Winograd::product_stride() const {
  return (block_ * std::min(kWinogradColumns, padded_outputs())) + kStagger;
}

void Winograd::run(const Task& task, const Convolution::Operands& operands, float* scratch) const {
  const int64_t blocks = ceil_div(task.rows.size(), block_);
  const int64_t outputs = convolution_.layer->outputs();
  for (int64_t block = 0; block < blocks; ++block) {
    const Range tiles = task.rows.part(block, blocks, kTileRows);
    for (int64_t group = task.columns.begin / outputs; group * outputs < task.columns.end; ++group) {
      const int64_t first = group * outputs;
      const Range columns{std::max<int64_t>(task.columns.begin - first, 0),
                          std::min(task.columns.end - first, outputs)};
      const Convolution::Operands of_group{operands.in.from(0, group * convolution_.layer->inputs()),
                                           operands.epilogue.from(0, first), operands.out.from(0, first)};
      std::array<bool, kernels::kMostGemmRows> is_uneven{};
      run_block(tiles, group, columns, of_group, scratch, is_uneven.data());
      run_directly(tiles, is_uneven.data(), {first + columns.begin, first + columns.end}, operands);
    }
  }
}

// Neighbouring results go together, since each run reads all the weights.
void Winograd::run_directly(Range tiles, const bool* is_uneven, Range columns,
                            const Convolution::Operands& operands) const {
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
    direct_.run({.rows = {pixels[begin], pixels[end - 1] + 1}, .columns = columns}, operands, nullptr);
  }
}

void Winograd::run_block(Range tiles, int64_t group, Range columns, const Convolution::Operands& operands,
                         float* scratch, bool* is_uneven) const {
  const Rows<float> inputs{scratch, input_stride()};
  const Rows<float> products{inputs[tiling_.positions()], product_stride()};
  const int64_t padded_depth = round_up(depth_, kernels::lanes());
  kernels::winograd_input({operands.in, convolution_.in, convolution_.layer->inputs()}, tiling_, pieces_, tiles,
                          zeros_, inputs, {gains_[group], is_uneven});
  for (int64_t column = columns.begin; column < columns.end; column += kWinogradColumns) {
    const kernels::Volumes part{operands.out.from(0, column), convolution_.out,
                                std::min(kWinogradColumns, columns.end - column)};
    const int64_t width = round_up(part.channels, kernels::lanes());
    c10::SmallVector<kernels::Shifts, kernels::kMostPositions> series;
    for (const auto& [form, position] : positions_)
      series.push_back({position * inputs.stride, form * width * depth_, position * products.stride});
    kernels::gemm_series({inputs.data, padded_depth, depth_}, tiles.size(),
                         weights_[group] + (column * tiling_.forms() * depth_), width, {products.data, width},
                         series);
    kernels::winograd_output(products, tiling_, tiles, bias_ + (group * padded_outputs()) + column,
                             operands.epilogue.from(0, column), part);
  }
}

}  // namespace tracefold::runtime
