#pragma once

#include <tracefold/runtime/elementwise/epilogue.h>
#include <tracefold/runtime/matrix/driver.h>
#include <tracefold/runtime/weights/weights.h>

namespace tracefold::runtime {

/// A constant vector of `count` floats, or none for zeros, padded to whole vectors.
const float* padded_vector(const Value& vector, int64_t count, const Weights& weights);

/// One for each input channel of a convolution, to read in place of padding.
const float* zeros_for(const Expr& conv, const Weights& weights);

/// A layer whose weight our kernels can take, with its parameters as they want them.
class PackedLayer {
 public:
  PackedLayer() = default;
  /// `packing_of(expr)` must have a value.
  PackedLayer(const Expr& expr, const Weights& weights);

  const Expr& expr() const { return *expr_; }
  const Weights& weights() const { return *weights_; }
  int64_t outputs() const { return outputs_; }
  /// Of one group.
  int64_t inputs() const { return inputs_; }
  int64_t weight_count() const { return weight_count_; }

  /// Weights that are stored as integers get this form only if floats come to meet them.
  const float* panels() const { return panels_ != nullptr ? panels_ : weights_->packed(*expr_); }
  /// Or zeros. It is padded to whole vectors.
  const float* bias() const { return bias_; }

 private:
  const Expr* expr_ = nullptr;
  const Weights* weights_ = nullptr;
  int64_t outputs_ = 0;
  int64_t inputs_ = 0;
  int64_t weight_count_ = 0;
  const float* panels_ = nullptr;
  const float* bias_ = nullptr;
};

/// The left operand of a product, without its origin, and the offsets of its segments.
template <class T>
struct PatchLayout {
  kernels::PatchesOf<T> walk;
  Dims offsets{0};

  int64_t depth() const { return walk.segment_length * std::ssize(offsets); }
  kernels::PatchesOf<T> at(const T* origin) const {
    kernels::PatchesOf<T> patches = walk;
    patches.origin = origin;
    patches.segment_offsets = offsets;
    return patches;
  }
};

/// Arithmetic on a product's input as it is loaded. Its other operands have a row for each image.
struct Prologue {
  kernels::Formula formula;
  c10::SmallVector<std::pair<Matrix, bool>, 2> operands;  ///< And whether a row is one number.
  int64_t rows_of_image = 1;
};

/// A matrix times a layer's packed weight: a linear, or a convolution whose input needs no padding.
class Product {
 public:
  Product(const PackedLayer& layer, PatchLayout<float> patches, std::shared_ptr<const Prologue> prologue = nullptr);

  const MatrixDriver& driver() const { return driver_; }
  /// What each task needs.
  int64_t scratch_floats() const { return prologue_ != nullptr ? driver_.block_rows() * driver_.depth() : 0; }

  /// Where one task reads and writes. `out` and the epilogue start at the first of the rows to compute.
  struct Operands {
    const float* in = nullptr;
    kernels::Range rows;
    int64_t first_pixel = 0;  ///< The place of those rows in the whole batch.
    kernels::Epilogue epilogue;
    kernels::Rows<float> out;
    float* scratch = nullptr;
  };
  void compute(const Frame& frame, const Operands& operands, kernels::Range columns) const;

  /// Adds a step that computes all of `out`.
  void add_step(Binder& binder, std::string name, const Matrix& in, const Epilogue& epilogue,
                const Matrix& out) const;
  /// The same for the rows whose byte in `flags` is 1. The others stay as they are.
  void add_step_for_flagged(Binder& binder, const View& flags, const Matrix& in, const Epilogue& epilogue,
                            const Matrix& out) const;

 private:
  void compute_runs(const Frame& frame, const Operands& whole, std::span<const kernels::Range> runs,
                    kernels::Range columns) const;
  void load_block(const Frame& frame, kernels::Rows<const float> in, kernels::Range pixels, float* block) const;

  const float* bias_;
  bool may_skip_zeros_;
  PatchLayout<float> patches_;
  MatrixDriver driver_;
  std::shared_ptr<const Prologue> prologue_;
};

}  // namespace tracefold::runtime
