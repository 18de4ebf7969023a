// The layouts in which our kernels read a layer's weight.
#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold::runtime {

enum class Packing : std::uint8_t {
  Matrix,     ///< Panels for `kernels::gemm`, whose rows are [tap][input].
  Depthwise,  ///< [channels / lanes][tap][lanes]
};

/// Whether it is a constant with at least one float32, on the CPU.
bool is_plain_float(const Value& value);
/// How our kernels want the layer's weight, if they can run the layer.
std::optional<Packing> packing_of(const Expr& layer);

size_t packed_floats(const at::Tensor& weight, Packing packing);
/// `packed` starts as zeros.
void pack(const at::Tensor& weight, Packing packing, float* packed);
at::Tensor unpack(const float* packed, Packing packing, c10::IntArrayRef sizes);

/// Writes a matrix of 32-bit words, with a row for each output, as panels of this many outputs.
void pack_words(const at::Tensor& matrix, int64_t panel, int32_t* packed);

}  // namespace tracefold::runtime
