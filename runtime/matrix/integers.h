// A quantized layer's weights, as the 8-bit kernels want them.
#pragma once

#include <tracefold/runtime/matrix/product.h>

namespace tracefold::runtime {

/// It lives as long as the module. All arrays are padded to whole vectors of outputs.
struct PackedIntegers {
  const int32_t* weights = nullptr;
  const float* scales = nullptr;
  const int32_t* sums = nullptr;  ///< Of each output's weights.
  bool joins_pairs = false;       ///< For `kernels::gemm`.
};

/// Panels for a product whose depth has this many segments of [tap][input].
PackedIntegers pack_for_gemm(const PackedLayer& layer, int64_t segments);
PackedIntegers pack_for_depthwise(const PackedLayer& layer);
PackedIntegers pack_for_winograd(const PackedLayer& layer);

/// How far from zero an output's weights of one sign add up, at most.
int32_t largest_weight_sum(const PackedLayer& layer);

/// For kernels that sum some products in 16 bits: rounds each row of `matrix` to a coarser grid if it must, and
/// widens its scale. `groups` has the weights of those products as [row][group][weight].
void avoid_saturation(at::Tensor& matrix, at::Tensor& scales, const at::Tensor& groups);

/// What turns a step's sums into its result.
class Requantizer {
 public:
  /// `scales` and `sums` are those of the weights. All three arrays are padded; `sums` and `bias` may be null.
  Requantizer(kernels::Encoding input, const float* scales, const int32_t* sums, const float* bias,
              Epilogue epilogue, Matrix out);

  kernels::Requantization at(const Frame& frame) const;
  const Matrix& out() const { return out_; }

 private:
  std::vector<int32_t> offsets_;
  std::vector<float> scales_;
  std::vector<float> bias_;
  Epilogue epilogue_;
  Matrix out_;
};

/// Adds a step for a layer on bytes. `row_scales` go with an input that was quantized row by row.
void add_integer_product(Binder& binder, std::string name, const PackedLayer& layer, const Matrix& in,
                         PatchLayout<uint8_t> patches, const Epilogue& epilogue, const Matrix& out,
                         const std::optional<Matrix>& row_scales = std::nullopt);

}  // namespace tracefold::runtime
