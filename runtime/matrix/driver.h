#pragma once

#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// What blocking needs to know of a micro-kernel, and of the packing that it reads.
struct MatrixKernel {
  int64_t operand_bytes;  ///< Of an element of the left operand.
  int64_t weight_bytes;   ///< Of a packed weight.
  int64_t depth_of_lane;  ///< The multiply-adds that one lane of one instruction makes.
  int64_t row_unit;       ///< Fewer rows than this cost as much.
  int64_t least_block_rows;
};

inline constexpr MatrixKernel kFloatKernel{4, 4, 1, 1, 16 * kernels::kTileRows};
inline constexpr MatrixKernel kByteKernel{1, 1, 4, kernels::kTileRows, 11 * kernels::kTileRows};

/// Cuts a product with packed weights into tasks, and each task into blocks of rows, for any micro-kernel.
class MatrixDriver {
 public:
  MatrixDriver(const MatrixKernel& kernel, const void* panels, int64_t depth, int64_t columns);

  int64_t depth() const { return depth_; }
  int64_t block_rows() const { return block_rows_; }
  Work work(std::string name, int64_t rows) const {
    return {std::move(name), 2.0 * static_cast<double>(rows * columns_ * depth_), true};
  }
  Tasks split(const Binder& binder, int64_t rows) const;
  /// The same, in pieces that any thread may take. If it `keeps_rows_whole`, they have all their task's columns.
  Tasks split_in_pieces(const Binder& binder, int64_t rows, bool keeps_rows_whole = false) const;

  /// Calls the micro-kernel for each block of the rows, with the panels from the first of the columns on.
  void run(kernels::Range rows, kernels::Range columns,
           c10::function_ref<void(kernels::Range block, const void* panels)> multiply) const;

 private:
  const MatrixKernel* kernel_;
  const std::byte* panels_;
  int64_t depth_;
  int64_t columns_;
  int64_t block_rows_;
};

}  // namespace tracefold::runtime
