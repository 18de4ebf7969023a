#include <tracefold/runtime/plan/view.h>

#include <ATen/ScalarOps.h>
#include <ATen/TensorUtils.h>

#include <numeric>

namespace tracefold::runtime {

View View::of(const at::Tensor& tensor, Buffer buffer) {
  return {std::move(buffer), 0, Dims(tensor.sizes()), Dims(tensor.strides()), tensor.scalar_type()};
}

View View::of_number(double number, const kernels::Encoding& encoding) {
  View view = of_constant(encoding.has_bytes()
                              ? at::detail::scalar_tensor_static(encoding.zero_point, at::kByte, at::kCPU)
                              : at::detail::scalar_tensor_static(static_cast<float>(number), at::kFloat, at::kCPU));
  view.encoding = encoding;
  return view;
}

Dims View::order() const {
  // Axes of size 1 have no place of their own, and broadcast ones no speed.
  const auto pace = [&](int64_t axis) {
    return sizes[axis] == 1 || strides[axis] == 0 ? INT64_MAX : strides[axis];
  };
  Dims axes = row_major(rank());
  std::ranges::sort(axes, {}, [&](int64_t axis) { return std::pair(-pace(axis), axis); });
  return axes;
}

Dims View::usual_order() const { return has_channels_last() ? channels_last(rank()) : row_major(rank()); }

bool View::has_strides(c10::IntArrayRef other) const {
  return std::ranges::all_of(std::views::iota(int64_t{0}, rank()),
                             [&](int64_t axis) { return sizes[axis] == 1 || strides[axis] == other[axis]; });
}

bool View::is_dense(const Dims& order) const { return has_strides(dense_strides(sizes, order)); }

bool View::is_laid_out_like(const at::Tensor& tensor) const {
  return tensor.scalar_type() == dtype && tensor.sizes().equals(sizes) && tensor.strides().equals(strides);
}

View View::narrowed(int64_t axis, int64_t start, int64_t length) const {
  View view = *this;
  view.offset += start * strides[axis];
  view.sizes[axis] = length;
  return view;
}

View View::permuted(const Dims& axes) const {
  View view = *this;
  for (int64_t i = 0; i < rank(); ++i) {
    view.sizes[i] = sizes[axes[i]];
    view.strides[i] = strides[axes[i]];
  }
  return view;
}

View View::with_axis(int64_t axis, int64_t size) const {
  View view = *this;
  const int64_t dense_stride = axis < rank() ? sizes[axis] * strides[axis] : 1;
  view.strides.insert(view.strides.begin() + axis, size == 1 ? dense_stride : 0);
  view.sizes.insert(view.sizes.begin() + axis, size);
  return view;
}

View View::without_axis(int64_t axis) const {
  View view = *this;
  view.sizes.erase(view.sizes.begin() + axis);
  view.strides.erase(view.strides.begin() + axis);
  return view;
}

View View::without_repeats() const {
  View view = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) view.sizes[axis] = strides[axis] == 0 ? 1 : sizes[axis];
  return view;
}

View View::flipped(int64_t axis) const {
  View view = narrowed(axis, sizes[axis] - 1, sizes[axis]);
  view.strides[axis] *= -1;
  return view;
}

View View::unflattened(int64_t axis, int64_t inner) const {
  View view = with_axis(axis, sizes[axis] / inner);
  view.strides[axis] = inner * strides[axis];
  view.sizes[axis + 1] = inner;
  return view;
}

std::optional<View> View::reshaped(const Dims& shape) const {
  const auto found = at::detail::computeStride(sizes, strides, at::DimVector(shape.begin(), shape.end()));
  return found ? std::optional(with_layout(shape, Dims(found->begin(), found->end()))) : std::nullopt;
}

View View::broadcast_to(const Dims& shape) const {
  View view = with_layout(shape, Dims(shape.size(), 0));
  for (int64_t axis = 0, there = view.rank() - rank(); axis < rank(); ++axis, ++there)
    view.strides[there] = sizes[axis] == shape[there] ? strides[axis] : 0;
  return view;
}

Matrix Matrix::at(const View& view, int64_t rows, int64_t columns, int64_t stride) {
  return {view.buffer,  view.offset * static_cast<int64_t>(c10::elementSize(view.dtype)), rows, columns, stride,
          view.encoding};
}

Dims row_major(int64_t rank) {
  Dims axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dims channels_last(int64_t rank) {
  Dims axes = row_major(rank);
  if (rank > 2) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Dims dense_strides(const Dims& sizes, const Dims& order) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t axis : order | std::views::reverse)
    strides[axis] = std::exchange(stride, stride * std::max<int64_t>(sizes[axis], 1));
  return strides;
}

std::optional<Dims> broadcast_sizes(c10::IntArrayRef a, c10::IntArrayRef b) {
  if (a.size() < b.size()) std::swap(a, b);
  Dims sizes(a);
  for (size_t i = 0; i < b.size(); ++i) {
    int64_t& size = sizes[a.size() - b.size() + i];
    if (size != 1 && b[i] != 1 && size != b[i]) return std::nullopt;
    size = size == 1 ? b[i] : size;
  }
  return sizes;
}

std::optional<int64_t> wrap_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) return std::nullopt;
  return axis < 0 ? axis + rank : axis;
}

bool is_addressable(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         !tensor.key_set().has(c10::DispatchKey::Python);
}

}  // namespace tracefold::runtime
