// Packing the weights of a module's graphs, when it is compiled.
#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/weights/packed_weight.h>

#include <functional>
#include <unordered_map>

namespace tracefold::runtime {

/// Of a tensor, which may be a constant of several graphs.
using Identity = const c10::TensorImpl*;

inline Identity identity_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }

/// A tensor that was given up for its packed form.
struct PackedPart {
  at::Tensor placeholder;  ///< It has the sizes and the dtype, and one element of memory.
  PackedWeight weight;
  size_t slot = 0;
};

/// A matrix in fewer bits that meets floats.
struct CompressedWeight {
  PackedWeight weight;
  at::Tensor scales;  ///< One more factor for each output, with a vector's worth to spare. Or undefined.

  /// The weights of one output, as floats.
  void read_row(int64_t output, std::span<float> out) const;
};

/// What the placeholders among a module's constants stand for.
struct Placeholders {
  std::unordered_map<Identity, PackedPart> parts;
  std::unordered_map<Identity, Values> dequantized;  ///< The signed bytes of a layer's weight, and their scales.
  /// These have no elements at all, so no kernel for floats takes one.
  std::unordered_map<Identity, CompressedWeight> compressed;

  /// The tensor itself, made again if it is a placeholder.
  at::Tensor original(const at::Tensor& tensor) const;
};

/// What the runtime may do with the tensors of the graphs that it is given.
struct GivenTensors {
  /// Gives the tensor, or a copy if it belongs to someone who may change it. Packed weights need neither.
  std::function<at::Tensor(const at::Tensor&)> keep = [](const at::Tensor& tensor) { return tensor; };
  /// Nobody will read a float weight again, so its memory goes as it is packed, even if others refer to it.
  bool may_discard_weights = false;
  std::vector<PackedPart> packed;  ///< Those that are placeholders already.
  bool are_packed_shared = false;  ///< Those lie in a mapped file, or in another module.
};

/// Turns each dequantize of constants into a constant, and packs each weight that only our kernels read, in one
/// layout. The graphs give it up for a placeholder. They must have no fused expressions.
Placeholders pack_weights(std::span<Graph> graphs, GivenTensors given, Slab& slab);

}  // namespace tracefold::runtime
