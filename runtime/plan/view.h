#pragma once

#include <tracefold/core/ir/attrs.h>
#include <tracefold/runtime/kernels/integer_kernels.h>

#include <ATen/core/Tensor.h>

#include <optional>

namespace tracefold::runtime {

/// A tensor as a plan sees it: a strided window on one of the plan's buffers. Offsets and strides count elements.
struct View {
  size_t buffer = 0;
  int64_t offset = 0;
  Ints sizes;
  Ints strides;
  c10::ScalarType dtype = at::kFloat;
  kernels::Grid grid;           ///< Set if its bytes stand for floats.
  bool may_round_rows = false;  ///< Its floats may be quantized, each row with a scale of its own.

  int64_t rank() const { return std::ssize(sizes); }
  int64_t numel() const { return c10::multiply_integers(sizes); }
  /// How many elements lie from its first to its last.
  int64_t extent() const;
  /// Whether kernels can work on it: it holds floats, and at least one.
  bool is_float() const { return dtype == at::kFloat && numel() > 0; }
  /// The same memory in another shape.
  View with_layout(Ints new_sizes, Ints new_strides) const {
    return {buffer, offset, std::move(new_sizes), std::move(new_strides), dtype, grid};
  }

  /// The axes from the slowest to the fastest.
  Ints order() const;
  /// Whether it lies like `other`, apart from axes of size 1.
  bool has_strides(const Ints& other) const;

  View narrowed(int64_t axis, int64_t start, int64_t length) const;
  View permuted(const Ints& axes) const;
  /// Nothing if it would take a copy.
  std::optional<View> reshaped(const Ints& shape) const;
  /// Throws unless it broadcasts to the shape.
  View broadcast_to(const Ints& shape) const;

  bool operator==(const View&) const = default;
};

/// Orders of axes, from the slowest to the fastest.
Ints row_major(int64_t rank);
Ints channels_last(int64_t rank);

Ints dense_strides(const Ints& sizes, const Ints& order);

/// Whether a pointer and strides are all that it takes to read the tensor.
bool is_addressable(const at::Tensor& tensor);

}  // namespace tracefold::runtime
