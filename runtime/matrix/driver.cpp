#include <tracefold/runtime/matrix/driver.h>

#include <tracefold/runtime/kernels/fast_paths.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Range;

// Small weights stay in the second-level cache, so a block can be as small as pays for starting it. Large ones come
// from further away for each block, so it is as large as the second-level cache allows.
int64_t choose_block_rows(const kernels::MicroKernel& kernel, const MatrixDriver::Weight& weight) {
  constexpr int64_t kLeastRowsForLargeWeights = 11 * kernels::kTileRows;
  const int64_t columns = weight.layout.columns;
  const bool is_small = columns * weight.layout.column_bytes() <= kernels::kLevel2Bytes / 4;
  const int64_t bytes =
      is_small ? kernels::kLevel1Bytes / 2 / (weight.depth + columns) : kernel.most_block_bytes / weight.depth;
  const int64_t rows =
      std::clamp(bytes / kernel.input_bytes, is_small ? kernel.least_block_rows : kLeastRowsForLargeWeights,
                 kernels::kMostBlockRows);
  return rows / kernel.tile_rows * kernel.tile_rows;
}

}  // namespace

MatrixDriver::MatrixDriver(const kernels::MicroKernel& kernel, const Weight& weight,
                           const kernels::StandIn& stand_in)
    : kernel_(&kernel), weight_(weight), stand_in_(stand_in), block_rows_(choose_block_rows(fastest(), weight)) {}

Work MatrixDriver::described(Work work) const {
  if (stand_in_.is_refused) work.why_slow = kUnfitWeight;
  return in_arithmetic(std::move(work), fastest());
}

bool MatrixDriver::has_small_weights(Range columns) const {
  return kernel_->weight == kernels::Format::F32 && weight_.depth <= kernels::kMostSliceDepth &&
         columns.size() * weight_.layout.column_bytes() <= kernels::kLevel2Bytes / 4;
}

int64_t MatrixDriver::scratch_floats(int64_t rows) const {
  if (stand_in_.kernel != nullptr) return stand_in_.scratch_floats(std::min(rows, block_rows_));
  return kernel_->scratch_floats != nullptr ? std::min(rows, block_rows_) * kernel_->scratch_floats(weight_.depth)
                                            : 0;
}

Tasks MatrixDriver::split(const Binder& binder, int64_t rows) const {
  constexpr int64_t kLeastRowsOfCost = 8;  // With fewer, loading the weights takes the time.
  constexpr int64_t kStepsToFinish = 8;    // What an element's epilogue costs, in steps of its sum.
  const kernels::PanelLayout& layout = weight_.layout;
  const int64_t steps = std::max(rows, kLeastRowsOfCost) * layout.columns *
                        ((weight_.depth / fastest().depth_of_lane) + kStepsToFinish);
  return {binder.threads_for(static_cast<double>(steps) / static_cast<double>(2 * kernels::lanes())),
          {rows, fastest().row_step},
          {layout.columns, weight_.group_columns > 0 ? layout.bundle : layout.width},
          kCostOfLoad};
}

// A piece is some blocks of rows or, if one is much work, some of its columns. A kernel that prepares its input
// would do so again for each of those.
Tasks MatrixDriver::split_in_pieces(const Binder& binder, int64_t rows, bool keeps_rows_whole) const {
  constexpr int64_t kStepsOfPiece = 4 << 20;
  constexpr int64_t kLeastColumns = 256;
  const Tasks tasks = split(binder, rows);
  if (weight_.group_columns > 0) return tasks;
  const int64_t all = weight_.layout.columns;
  const int64_t steps_of_column =
      std::clamp<int64_t>(tasks.most_rows(), 1, block_rows_) * ceil_div(weight_.depth, fastest().depth_of_lane);
  const int64_t columns = kernels::round_up(ceil_div(kStepsOfPiece, steps_of_column), kLeastColumns);
  const int64_t blocks = ceil_div(kStepsOfPiece, steps_of_column * all);
  return tasks.in_pieces({blocks * block_rows_, fastest().tile_rows},
                         {keeps_rows_whole || scratch_floats(1) > 0 ? all : columns, 2 * weight_.layout.width});
}

void MatrixDriver::for_blocks(Range rows, c10::function_ref<void(Range)> visit) const {
  if (rows.size() <= block_rows_) return rows.size() > 0 ? visit(rows) : void();
  const int64_t blocks = ceil_div(rows.size(), block_rows_);
  for (int64_t block = 0; block < blocks; ++block) visit(rows.part(block, blocks, fastest().tile_rows));
}

void MatrixDriver::multiply_part(const kernels::RowBlock& left, Range columns, const kernels::Output& out,
                                 float* scratch, std::span<const float> upcoming) const {
  const auto& [layout, panels, depth, group_inputs, group_columns, scales, is_in_scratch] = weight_;
  if (is_in_scratch && upcoming.empty() && stand_in_.kernel == nullptr)
    upcoming = {reinterpret_cast<const float*>(panels), static_cast<size_t>(columns.size() * depth)};
  const int64_t step = group_columns > 0 && !kernel_->is_for_small_groups ? group_columns : columns.size();
  for (int64_t first = columns.begin; first < columns.end; first += step) {
    kernels::Product product{
        left,
        {panels + layout.offset_of(first), layout.units, std::min(step, columns.end - first), group_columns},
        out.from(0, first - columns.begin),
        scratch,
        upcoming};
    if (group_columns > 0) product.left.shift += first / group_columns * group_inputs;
    if (scales != nullptr) product.out.scales = scales + first;
    stand_in_.kernel != nullptr ? multiply_group(product, first) : kernel_->multiply(product);
  }
}

// The stand-in computes all rows, and the plain kernel then those that were unfit.
void MatrixDriver::multiply_group(const kernels::Product& product, int64_t first_column) const {
  const auto& [left, right, out, scratch, upcoming] = product;
  std::array<bool, kernels::kMostBlockRows> flags{};
  const std::span is_unfit = std::span(flags).first(left.rows());
  stand_in_.prepare(left, first_column / weight_.layout.bundle, scratch, is_unfit.data());
  stand_in_.multiply(left, {first_column, first_column + right.columns}, out, scratch, upcoming);
  for (auto first = std::ranges::find(is_unfit, true); first != is_unfit.end();) {
    kernels::note_taken(kernels::FastPath::RecomputesRows);
    const auto end = std::find(first, is_unfit.end(), false);
    const Range rows{first - is_unfit.begin(), end - is_unfit.begin()};
    kernel_->multiply({left.part(rows), right, out.from(rows.begin)});
    first = std::find(end, is_unfit.end(), true);
  }
}

// Small weights are in cache after the first block. Then it pays to fetch the next block of the widest operand, if
// that has no gaps. What lies past the last may never have been touched.
void MatrixDriver::run(const kernels::Cells& matrix, Range rows, Range columns, const kernels::Output& out,
                       float* scratch) const {
  kernels::RowTable table;
  for_blocks(rows, [&](Range block) {
    const kernels::Output here = out.from(block.begin - rows.begin);
    std::span<const float> upcoming;
    if (block.begin > 0 && has_small_weights(columns)) {
      const kernels::Cells& result = here.addend.data != nullptr ? here.addend : here.out;
      const kernels::Rows<float> widest =
          weight_.depth > columns.size() ? matrix.floats().from(block.begin) : result.floats();
      if (widest.stride == std::max(weight_.depth, columns.size()))
        upcoming = {widest[block.size()], widest[std::min(2 * block.size(), rows.end - block.begin)]};
    }
    multiply(kernels::rows_of(matrix, weight_.depth, block, table), columns, here, scratch, upcoming);
  });
}

Work in_arithmetic(Work work, const kernels::MicroKernel& kernel) {
  work.arithmetic = kernel.arithmetic;
  if (kernel.noise > 0) work.kernel += fmt::format(" in {}", kernel.arithmetic);
  return work;
}

const kernels::MicroKernel& plain_float_kernel(int64_t panel_width) {
  return kernels::choose_micro_kernel(kernels::Format::F32, {.panel_width = panel_width});
}

}  // namespace tracefold::runtime
