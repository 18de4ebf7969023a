#pragma once

#include <tracefold/runtime/lower/arithmetic.h>

namespace tracefold::runtime {

/// A layer's bias, or zeros, padded to whole vectors.
const float* padded_bias(const Builder& builder, const Expr& layer);
/// Zeros for a layer to read in place of padding.
const float* padded_zeros(const Builder& builder, const Expr& layer, int64_t count);

/// Into how many parts the tasks of a product cut its rows. The rest of the cuts go through the columns.
int64_t choose_row_parts(int64_t rows, int64_t columns, int64_t tasks);

/// A matrix times a layer's packed weight: a linear, or a convolution whose input needs no padding.
class Product {
 public:
  /// The origin of `patches` is set at each call. `offsets` are those of its segments.
  Product(const Builder& builder, const Expr& layer, const kernels::Patches& patches, Ints offsets = {0});

  /// Applies arithmetic to the input as it is loaded. Its other operands have a row for each image of this many
  /// rows.
  void set_prologue(const kernels::Formula& formula, std::vector<View> operands, int64_t rows_of_image);
  const std::vector<View>& prologue_operands() const { return prologue_operands_; }

  int64_t columns() const { return columns_; }
  int64_t depth() const { return patches_.segment_length * std::ssize(offsets_); }
  double flops(int64_t rows) const { return 2.0 * static_cast<double>(rows * columns_ * depth()); }
  /// What each thread needs.
  int64_t scratch_floats() const { return prologue_ ? block_rows_ * depth() : 0; }

  /// Where one thread reads and writes. `out` and the epilogue start at the first of the rows to compute.
  struct Operands {
    const float* in = nullptr;
    kernels::Range rows;
    int64_t first_pixel = 0;  ///< The place of those rows in the whole batch.
    kernels::Epilogue epilogue;
    kernels::Rows<float> out;
    float* scratch = nullptr;
  };
  void compute(const Frame& frame, const Operands& operands, kernels::Range columns) const;

  /// Computes all rows, split among tasks. `scratch` has a row for each.
  void compute_all(const Frame& frame, const float* in, int64_t rows, const kernels::Epilogue& epilogue,
                   kernels::Rows<float> out, kernels::Rows<float> scratch, int64_t tasks) const;

  /// Adds a step that computes the matrix `out`.
  void add_step(Builder& builder, const std::string& kernel, const View& in, const Epilogue& epilogue,
                const View& out) const;

 private:
  void load_block(const Frame& frame, kernels::Rows<const float> in, kernels::Range pixels, float* block) const;

  const float* panels_;
  const float* bias_;
  int64_t columns_;
  kernels::Patches patches_;
  Ints offsets_;
  int64_t block_rows_;
  std::optional<kernels::Formula> prologue_;
  std::vector<View> prologue_operands_;
  int64_t rows_of_image_ = 1;
};

}  // namespace tracefold::runtime
