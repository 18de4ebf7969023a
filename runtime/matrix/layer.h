#pragma once

#include <tracefold/runtime/elementwise/epilogue.h>
#include <tracefold/runtime/matrix/driver.h>
#include <tracefold/runtime/weights/layer_shape.h>
#include <tracefold/runtime/weights/weights.h>

namespace tracefold::runtime {

/// A constant vector of `count` floats, or none for zeros, with a vector's worth to spare.
const float* padded_vector(const Value& vector, int64_t count, const Weights& weights);

/// For a constant weight of floats that meets floats.
const MatrixDriver& float_driver(const Value& weight, const LayerShape& shape, const Weights& weights);

/// A layer that our kernels can run, with its parameters as they want them.
class PackedLayer {
 public:
  PackedLayer() = default;
  static std::optional<PackedLayer> of(const Expr& expr, const Weights& weights);

  const Expr& expr() const { return *expr_; }
  const Value& weight() const { return *expr_->operand(1); }
  const Weights& weights() const { return *weights_; }
  const LayerShape& shape() const { return shape_; }
  /// Whether its weight is stored as signed bytes, which can meet bytes.
  bool has_integers() const { return driver_ == nullptr; }

  /// For an input of floats. Integers get this form only if floats come to meet them.
  const MatrixDriver& driver() const {
    return driver_ != nullptr ? *driver_ : float_driver(weight(), shape_, *weights_);
  }
  /// Those of that driver, unless the weight is compressed.
  const float* panels() const { return reinterpret_cast<const float*>(driver().weight().panels); }
  /// Or zeros. It has a vector's worth to spare. Null for a grouped linear layer.
  const float* bias() const { return bias_; }
  /// What stands for zero, for all channels of a pixel and for taps that are joined.
  const void* padding(const kernels::Encoding& encoding = {}) const;

 private:
  const Expr* expr_ = nullptr;
  const Weights* weights_ = nullptr;
  LayerShape shape_;
  const MatrixDriver* driver_ = nullptr;
  const float* bias_ = nullptr;
};

/// Where the sums of a layer's step go, and what is applied on the way.
struct Destination {
  Matrix out;
  Epilogue epilogue;
  const float* bias = nullptr;
  std::optional<Matrix> row_scales;  ///< For an input that was quantized row by row.

  kernels::Output at(const Frame& frame) const;
};

}  // namespace tracefold::runtime
