// Batches of matrices that are not weights, as attention and matrix products have them.
#pragma once

#include <tracefold/runtime/kernels/matrix/micro_kernel.h>
#include <tracefold/runtime/plan/frame.h>

namespace tracefold::runtime {

/// The view with its last two axes swapped.
View transposed(const View& view);

/// The last two axes are a matrix. `index` counts over those before them.
inline kernels::Rows<float> matrix_of(void* start, const View& view, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = view.rank() - 3; index > 0; --axis) {
    const int64_t size = view.sizes[axis];
    const int64_t before = index < size ? 0 : index / size;  // A division takes as long as a small product.
    offset += (index - (before * size)) * view.strides[axis];
    index = before;
  }
  return {static_cast<float*>(start) + offset, view.strides[view.rank() - 2]};
}
inline kernels::Rows<float> matrix_of(const Frame& frame, const View& view, int64_t index) {
  return matrix_of(frame.start(view), view, index);
}

kernels::PanelLayout float_panels(const kernels::MicroKernel& kernel, int64_t depth, int64_t columns);

/// Packs a matrix straight from its strides.
void pack_matrix(kernels::Rows<const float> matrix, int64_t column_stride, const kernels::PanelLayout& layout,
                 float* panels);

/// Whether `kernels::multiply_unpacked` can read its matrices.
bool has_contiguous_axis(const View& view);

}  // namespace tracefold::runtime
