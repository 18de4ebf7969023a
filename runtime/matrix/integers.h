// A quantized layer's weights, as the 8-bit kernels want them.
#pragma once

#include <tracefold/runtime/matrix/layer.h>

namespace tracefold::runtime {

/// Gives an `Output` the offsets and the scales for sums of bytes. An empty one leaves it as it is.
class Requantizer {
 public:
  Requantizer() = default;
  /// Both are of the weights, with one for each output.
  Requantizer(const kernels::Encoding& input, std::span<const float> scales, std::span<const int32_t> sums);

  /// It must start at column 0.
  kernels::Output operator()(kernels::Output out) const;

 private:
  std::vector<int32_t> offsets_;
  std::vector<float> scales_;
};

/// A layer's signed bytes, as [output, tap, input].
at::Tensor integers_of(const PackedLayer& layer);
/// Along the last axis, the sum of the positive weights or that of the negative ones, whichever is further from
/// zero.
at::Tensor largest_sums(const at::Tensor& weights);

struct PackedIntegers {
  PackedWeight weight;
  at::Tensor scales;  ///< [output]
  at::Tensor sums;    ///< [segment, output]

  /// For a kernel that reads each output's bytes in one segment, as `columns` has them.
  static PackedIntegers of(const PackedLayer& layer, const at::Tensor& integers, const kernels::PanelLayout& layout,
                           const at::Tensor& columns);
  /// Only the segments that a step reads count. None stands for the only one.
  Requantizer requantizer(const kernels::Encoding& input, std::span<const kernels::Segment> segments = {}) const;
};

/// A layer as a matrix product on bytes.
struct IntegerProduct {
  LayerShape shape;  ///< Groups that would share a vector are one, with zeros between them.
  PackedIntegers packed;
  MatrixDriver driver;

  /// It lives as long as the module.
  static const IntegerProduct& of(const PackedLayer& layer);
};

}  // namespace tracefold::runtime
