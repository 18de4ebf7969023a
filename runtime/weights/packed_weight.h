#pragma once

#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/weights/slab.h>

#include <ATen/core/Tensor.h>

namespace tracefold::runtime {

/// How a weight lies in memory. A layer's column is [tap][input].
struct WeightLayout {
  kernels::Format format = kernels::Format::F32;
  kernels::PanelLayout panels;
  int64_t segment_length = 0;     ///< If not zero, each so many of a column's weights begin a unit.
  int64_t transposed_groups = 0;  ///< Those of a transposed convolution, whose inputs come first in PyTorch.

  /// As the kernel wants it.
  static WeightLayout of(const kernels::MicroKernel& kernel, int64_t columns, int64_t column_bytes);
  auto operator<=>(const WeightLayout&) const = default;
};

/// It never changes, so any number of modules and processes may share it.
struct PackedWeight {
  WeightLayout layout;
  std::shared_ptr<const std::byte> panels;

  /// `parts` are as PyTorch or a decompress has them: the values, and then any scales and offsets.
  static PackedWeight of(const WeightLayout& layout, std::span<const at::Tensor> parts, Slab& slab);
  /// From a tensor that has the very bytes of each column.
  static PackedWeight of_columns(const WeightLayout& layout, const at::Tensor& columns, Slab& slab);

  /// The part that it was made from, which had the sizes and the dtype of `like`.
  at::Tensor unpack(size_t slot, const at::Tensor& like) const;
};

/// A view of a layer's weight as [group, output, taps..., input].
at::Tensor in_column_order(const at::Tensor& weight, int64_t transposed_groups);
/// The tensor with zeros after its last axis, up to this size.
at::Tensor padded_to(const at::Tensor& tensor, int64_t size);

}  // namespace tracefold::runtime
