#include <tracefold/runtime/plan/view.h>

#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace tracefold::runtime {

int64_t View::extent() const {
  int64_t last = 0;
  for (int64_t axis = 0; axis < rank(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  return numel() == 0 ? 0 : last + 1;
}

Ints View::order() const {
  Ints axes = row_major(rank());
  // Axes of size 1 have no place of their own, and broadcast ones no speed.
  const auto pace = [&](int64_t axis) {
    return sizes[axis] == 1 || strides[axis] == 0 ? kToTheEnd : strides[axis];
  };
  std::ranges::stable_sort(axes, std::greater(), pace);
  return axes;
}

bool View::has_strides(const Ints& other) const {
  return std::ranges::all_of(row_major(rank()),
                             [&](int64_t axis) { return sizes[axis] == 1 || strides[axis] == other[axis]; });
}

View View::narrowed(int64_t axis, int64_t start, int64_t length) const {
  View view = *this;
  view.offset += start * strides[axis];
  view.sizes[axis] = length;
  return view;
}

View View::permuted(const Ints& axes) const {
  View view = *this;
  for (int64_t i = 0; i < rank(); ++i) {
    view.sizes[i] = sizes[axes[i]];
    view.strides[i] = strides[axes[i]];
  }
  return view;
}

std::optional<View> View::reshaped(const Ints& shape) const {
  const auto found = at::detail::computeStride(sizes, strides, c10::IntArrayRef(shape));
  return found ? std::optional(with_layout(shape, *found)) : std::nullopt;
}

View View::broadcast_to(const Ints& shape) const {
  return with_layout(shape, std::get<1>(at::inferExpandGeometry(sizes, strides, shape)));
}

Ints row_major(int64_t rank) {
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Ints channels_last(int64_t rank) {
  Ints axes = row_major(rank);
  if (rank > 2) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

Ints dense_strides(const Ints& sizes, const Ints& order) {
  Ints strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t axis : order | std::views::reverse)
    strides[axis] = std::exchange(stride, stride * std::max<int64_t>(sizes[axis], 1));
  return strides;
}

bool is_addressable(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
}

}  // namespace tracefold::runtime
