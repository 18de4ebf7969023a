// A quantized layer's weights, as the 8-bit kernels want them.
#pragma once

#include <tracefold/runtime/lower/parts.h>

namespace tracefold::runtime {

/// It lives as long as the program. All arrays are padded to whole vectors of outputs.
struct PackedIntegers {
  const int32_t* weights;
  const float* scales;
  const int32_t* sums;  ///< Of each output's weights.
};

/// Panels for a product whose depth has this many segments of [tap][input].
PackedIntegers pack_for_gemm(const Builder& builder, const Expr& layer, int64_t segments);
PackedIntegers pack_for_depthwise(const Builder& builder, const Expr& layer);

/// For kernels that sum pairs in 16 bits: rounds each row of `matrix` to a coarser grid if it must, and widens its
/// scale. `by_neighbours` says that only neighbouring columns are paired; otherwise any two may be.
void avoid_saturation(at::Tensor& matrix, at::Tensor& scales, bool by_neighbours);

/// What turns a step's sums into its result.
class Requantizer {
 public:
  /// `scales` and `sums` are those of the weights. `out` and the epilogue's addend are matrices.
  Requantizer(kernels::Grid input, const float* scales, const int32_t* sums, const float* bias, Epilogue epilogue,
              View out);

  kernels::Requantization at(const Frame& frame) const;
  const View& out() const { return out_; }
  /// Adds what it reads and writes to a step's views.
  std::vector<View> with(std::vector<View> views) const;

 private:
  std::vector<int32_t> offsets_;
  std::vector<float> scales_;
  std::vector<float> bias_;
  Epilogue epilogue_;
  View out_;
};

}  // namespace tracefold::runtime
