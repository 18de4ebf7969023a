#pragma once

#include <tracefold/runtime/kernels/cells.h>

#include <ATen/core/Tensor.h>
#include <c10/util/accumulate.h>

#include <optional>

namespace tracefold::runtime {

/// Sizes, strides, or an order of axes. Binding makes many, so they lie inside their owner.
using Dims = c10::SmallVector<int64_t, 6>;

/// Memory that a plan refers to.
struct Buffer {
  enum class Kind : std::uint8_t {
    Arena,     ///< A block of the call's working memory. It is written once.
    Held,      ///< A tensor that the call holds: an input, a result of ATen, or one that outlives the call.
    Constant,  ///< The same at every call of the plan.
  };
  Kind kind = Kind::Arena;
  uint32_t number = 0;  ///< Among the blocks, or among what is held.
  at::Tensor constant;

  bool operator==(const Buffer& other) const {
    return kind == other.kind && number == other.number && constant.is_same(other.constant);
  }
};

/// A tensor as a plan sees it: a strided window on a buffer. Offsets and strides count elements.
struct View {
  Buffer buffer;
  int64_t offset = 0;  ///< From the start of the arena, or from the first element of the buffer's tensor.
  Dims sizes;
  Dims strides;
  c10::ScalarType dtype = at::kFloat;
  kernels::Encoding encoding;   ///< Set if its bytes stand for floats.
  bool may_round_rows = false;  ///< Its floats may be quantized, each row with a scale of its own.

  /// All of a tensor that lies in this buffer.
  static View of(const at::Tensor& tensor, Buffer buffer);
  static View of_constant(const at::Tensor& tensor) { return of(tensor, {Buffer::Kind::Constant, 0, tensor}); }

  /// One float, or the byte that stands for zero, without axes.
  static View of_number(double number, const kernels::Encoding& encoding = {});

  int64_t rank() const { return std::ssize(sizes); }
  int64_t numel() const { return c10::multiply_integers(sizes); }
  bool is_in_arena() const { return buffer.kind == Buffer::Kind::Arena; }
  bool is_constant() const { return buffer.kind == Buffer::Kind::Constant; }
  /// Whether kernels can work on it: it holds floats, or bytes on a grid, and at least one.
  bool has_floats() const { return (dtype == at::kFloat || encoding.has_bytes()) && numel() > 0; }

  /// The same memory in another shape.
  View with_layout(Dims new_sizes, Dims new_strides) const {
    return {buffer, offset, std::move(new_sizes), std::move(new_strides), dtype, encoding};
  }

  /// The axes from the slowest to the fastest.
  Dims order() const;
  /// Channels last if they are innermost here, and otherwise row major.
  Dims usual_order() const;
  bool has_channels_last() const { return rank() > 2 && sizes[1] > 1 && strides[1] == 1; }
  /// Whether it lies like `other`, apart from axes of size 1.
  bool has_strides(c10::IntArrayRef other) const;
  /// Whether it lies without gaps, with its axes in this order.
  bool is_dense(const Dims& order) const;
  bool is_laid_out_like(const at::Tensor& tensor) const;
  /// Whether both are the very same elements.
  bool lies_at(const View& other) const {
    return buffer == other.buffer && offset == other.offset && sizes == other.sizes && has_strides(other.strides);
  }

  View narrowed(int64_t axis, int64_t start, int64_t length) const;
  View permuted(const Dims& axes) const;
  /// With a new axis before `axis`, along which it repeats.
  View with_axis(int64_t axis, int64_t size = 1) const;
  /// Its first slice along the axis.
  View without_axis(int64_t axis) const;
  /// With a size of 1 along the axes where it only repeats.
  View without_repeats() const;
  /// With the axis running backwards. Only kernels can read that; ATen cannot.
  View flipped(int64_t axis) const;
  /// With the axis cut in two, of which the second has this size.
  View unflattened(int64_t axis, int64_t inner) const;
  /// Nothing if it would take a copy.
  std::optional<View> reshaped(const Dims& shape) const;
  /// It must broadcast to the shape.
  View broadcast_to(const Dims& shape) const;
};

/// What most kernels read and write: a view of two axes, whose rows are contiguous.
struct Matrix {
  Buffer buffer;
  int64_t byte_offset = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;
  kernels::Encoding encoding;

  /// One that starts at the view's first element.
  static Matrix at(const View& view, int64_t rows, int64_t columns, int64_t stride);
};

/// Orders of axes, from the slowest to the fastest.
Dims row_major(int64_t rank);
Dims channels_last(int64_t rank);
Dims dense_strides(const Dims& sizes, const Dims& order);

/// Nothing if the two do not broadcast.
std::optional<Dims> broadcast_sizes(c10::IntArrayRef a, c10::IntArrayRef b);
/// The axis counted from the front, or nothing if there is none such.
std::optional<int64_t> wrap_axis(int64_t axis, int64_t rank);

/// Whether a pointer and strides are all that it takes to read the tensor.
bool is_addressable(const at::Tensor& tensor);

}  // namespace tracefold::runtime
