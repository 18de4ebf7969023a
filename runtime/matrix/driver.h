#pragma once

#include <tracefold/runtime/kernels/matrix/stand_ins.h>
#include <tracefold/runtime/plan/binder.h>

namespace tracefold::runtime {

/// Runs a matrix product with any micro-kernel, for any source of rows. It cuts the work into tasks, each task into
/// blocks of rows that suit the caches, and each block into groups.
class MatrixDriver {
 public:
  /// The right operand.
  struct Weight {
    kernels::PanelLayout layout;
    const std::byte* panels = nullptr;
    int64_t depth = 0;  ///< The terms of each sum.
    // Each group has the next inputs and the next columns. Zero if there is one.
    int64_t group_inputs = 0;
    int64_t group_columns = 0;
    const float* scales = nullptr;  ///< For an `Output` that has none.
    /// It was just packed, and what follows it must not be fetched: those pages may never have been touched.
    bool is_in_scratch = false;
  };

  MatrixDriver(const kernels::MicroKernel& kernel, const Weight& weight, const kernels::StandIn& stand_in = {});

  /// The plain one.
  const kernels::MicroKernel& kernel() const { return *kernel_; }
  const Weight& weight() const { return weight_; }
  int64_t block_rows() const { return block_rows_; }
  /// Whether they stay in the second-level cache, so that it is better to fetch the next block meanwhile.
  bool has_small_weights(kernels::Range columns) const;
  /// What a task of so many rows needs.
  int64_t scratch_floats(int64_t rows) const;

  Work work(std::string name, int64_t rows) const {
    return described(
        {std::move(name), 2.0 * static_cast<double>(rows * weight_.layout.columns * weight_.depth), true});
  }
  /// The work, with the arithmetic of this driver.
  Work described(Work work) const;
  Tasks split(const Binder& binder, int64_t rows) const;
  /// The same, in pieces that any thread may take. If it `keeps_rows_whole`, they have all their task's columns.
  Tasks split_in_pieces(const Binder& binder, int64_t rows, bool keeps_rows_whole = false) const;

  void for_blocks(kernels::Range rows, c10::function_ref<void(kernels::Range)> visit) const;
  /// For one block. `out` starts at its first row, and at column 0. `columns` begin with a panel.
  void multiply(const kernels::RowBlock& left, kernels::Range columns, const kernels::Output& out,
                float* scratch = nullptr, std::span<const float> upcoming = {}) const {
    multiply_part(left, columns, out.from(0, columns.begin), scratch, upcoming);
  }
  /// The same, where `out` starts at the first of the columns.
  void multiply_part(const kernels::RowBlock& left, kernels::Range columns, const kernels::Output& out,
                     float* scratch, std::span<const float> upcoming = {}) const;
  /// All blocks of these rows of a matrix. `out` starts at the first of them.
  void run(const kernels::Cells& matrix, kernels::Range rows, kernels::Range columns, const kernels::Output& out,
           float* scratch = nullptr) const;

 private:
  const kernels::MicroKernel& fastest() const { return stand_in_.kernel != nullptr ? *stand_in_.kernel : *kernel_; }
  void multiply_group(const kernels::Product& product, int64_t first_column) const;

  const kernels::MicroKernel* kernel_;
  Weight weight_;
  kernels::StandIn stand_in_;
  int64_t block_rows_;
};

/// Why a step is slow whose stand-in was refused.
inline constexpr std::string_view kUnfitWeight =
    "it multiplies in float32, since 16 bits cannot hold its weights well: many are zero, or some are extreme";

/// The work, with the arithmetic of this kernel.
Work in_arithmetic(Work work, const kernels::MicroKernel& kernel);

/// For floats about which nothing is known.
const kernels::MicroKernel& plain_float_kernel(int64_t panel_width = kernels::panel_width());

}  // namespace tracefold::runtime
