#include <tracefold/runtime/matrix/driver.h>

#include <tracefold/runtime/kernels/caches.h>

namespace tracefold::runtime {
namespace {

using kernels::kTileRows;

// Small weights stay in the second-level cache, so a block can be as small as pays for starting it. Large ones come
// from further away for each block, so it is as large as the second-level cache allows.
int64_t choose_block_rows(const MatrixKernel& kernel, int64_t depth, int64_t columns) {
  constexpr int64_t kLeastRowsForLargeWeights = 11 * kTileRows;
  const bool is_small = depth * columns * kernel.weight_bytes <= kLevel2Bytes / 4;
  const int64_t elements = is_small ? kLevel1Bytes / 2 / (depth + columns) : kLevel2Bytes * 7 / 16 / depth;
  return std::clamp(elements / kernel.operand_bytes / kTileRows * kTileRows,
                    is_small ? kernel.least_block_rows : kLeastRowsForLargeWeights, kernels::kMostGemmRows);
}

}  // namespace

MatrixDriver::MatrixDriver(const MatrixKernel& kernel, const void* panels, int64_t depth, int64_t columns)
    : kernel_(&kernel),
      panels_(static_cast<const std::byte*>(panels)),
      depth_(depth),
      columns_(columns),
      block_rows_(choose_block_rows(kernel, depth, columns)) {}

Tasks MatrixDriver::split(const Binder& binder, int64_t rows) const {
  constexpr int64_t kLeastRowsOfCost = 8;  // With fewer, loading the weights takes the time.
  constexpr int64_t kStepsToFinish = 8;    // What an element's epilogue costs, in steps of its sum.
  const int64_t steps =
      std::max(rows, kLeastRowsOfCost) * columns_ * ((depth_ / kernel_->depth_of_lane) + kStepsToFinish);
  return {binder.threads_for(static_cast<double>(steps) / static_cast<double>(2 * kernels::lanes())),
          {rows, kernel_->row_unit},
          {columns_, kernels::panel_width()},
          kCostOfLoad};
}

// A piece is some blocks of rows or, if one is much work, some of its columns.
Tasks MatrixDriver::split_in_pieces(const Binder& binder, int64_t rows, bool keeps_rows_whole) const {
  constexpr int64_t kStepsOfPiece = 4 << 20;
  constexpr int64_t kLeastColumns = 256;
  const Tasks tasks = split(binder, rows);
  const int64_t steps_of_column =
      std::clamp<int64_t>(tasks.most_rows(), 1, block_rows_) * kernels::ceil_div(depth_, kernel_->depth_of_lane);
  const int64_t columns = kernels::round_up(kernels::ceil_div(kStepsOfPiece, steps_of_column), kLeastColumns);
  const int64_t blocks = kernels::ceil_div(kStepsOfPiece, steps_of_column * columns_);
  return tasks.in_pieces({blocks * block_rows_, kTileRows},
                         {keeps_rows_whole ? columns_ : columns, 2 * kernels::panel_width()});
}

void MatrixDriver::run(kernels::Range rows, kernels::Range columns,
                       c10::function_ref<void(kernels::Range, const void*)> multiply) const {
  const int64_t blocks = kernels::ceil_div(rows.size(), block_rows_);
  for (int64_t block = 0; block < blocks; ++block)
    multiply(rows.part(block, blocks, kTileRows), panels_ + (columns.begin * depth_ * kernel_->weight_bytes));
}

}  // namespace tracefold::runtime
