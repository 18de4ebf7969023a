#pragma once

#include <tracefold/runtime/matrix/integers.h>
#include <tracefold/runtime/plan/holes.h>

namespace tracefold::runtime {

/// Arithmetic on a product's input as it is loaded. Its other operands have a row for each image.
struct Prologue {
  kernels::Formula formula;
  c10::SmallVector<std::pair<Matrix, bool>, 2> operands;  ///< And whether a row is one number.
  int64_t rows_of_image = 1;
};

/// A matrix times a layer's weight, in any format: a linear layer, or a pointwise convolution.
class Product {
 public:
  /// Bytes need a layer that has integers. Only floats can have a prologue.
  Product(const PackedLayer& layer, const kernels::Encoding& input, int64_t rows,
          std::shared_ptr<const Prologue> prologue = nullptr);

  const MatrixDriver& driver() const { return driver_; }
  /// What a task of so many rows needs.
  int64_t scratch_floats(int64_t rows) const;

  /// Where one task reads and writes.
  struct Operands {
    kernels::Cells in;
    kernels::Range rows;
    int64_t first_pixel = 0;  ///< The place of those rows in the whole batch.
    kernels::Output out;      ///< It starts at the first of them.
    float* scratch = nullptr;
  };
  void compute(const Frame& frame, const Operands& operands, kernels::Range columns) const;

  /// Adds a step that computes the whole destination.
  void add_step(Binder& binder, std::string name, const Matrix& in, const Destination& destination) const;
  /// The same for the rows that are no holes.
  void add_step_around(Binder& binder, std::string name, const Holes& holes, const Matrix& in,
                       const Destination& destination) const;

 private:
  Product(const PackedLayer& layer, const IntegerProduct* integers, const kernels::Encoding& input, int64_t rows);

  int64_t prologue_floats() const;
  void compute_runs(const Operands& whole, std::span<const kernels::Range> runs, kernels::Range columns) const;
  void compute_gathered(const Operands& whole, std::span<const kernels::Range> runs, kernels::Range columns) const;
  int64_t gathered_rows() const;
  void load_block(const Frame& frame, kernels::Rows<const float> in, kernels::Range pixels, float* block) const;

  MatrixDriver driver_;
  Requantizer requantizer_;
  std::shared_ptr<const Prologue> prologue_;
};

}  // namespace tracefold::runtime
