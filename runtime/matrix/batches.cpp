#include <tracefold/runtime/matrix/batches.h>

namespace tracefold::runtime {

View transposed(const View& view) {
  Dims axes = row_major(view.rank());
  if (view.rank() >= 2) std::swap(axes[view.rank() - 2], axes.back());
  return view.permuted(axes);
}

kernels::Rows<float> matrix_of(const Frame& frame, const View& view, int64_t index) {
  auto* start = static_cast<float*>(frame.start(view));
  for (int64_t axis = view.rank() - 3; index > 0; index /= view.sizes[axis--])
    start += index % view.sizes[axis] * view.strides[axis];
  return {start, view.strides[view.rank() - 2]};
}

void pack_matrix(const Frame& frame, const View& view, int64_t index, kernels::Range columns, float* panels) {
  const kernels::Rows<float> matrix = matrix_of(frame, view, index);
  const int64_t depth = view.sizes[view.rank() - 2];
  const int64_t panel = kernels::panel_width();
  for (int64_t column = columns.begin; column < columns.end; column += panel) {
    const int64_t width = std::min(panel, columns.end - column);
    const kernels::Rows<float> to{panels + ((column - columns.begin) * depth),
                                  kernels::round_up(width, kernels::lanes())};
    if (width < to.stride) std::fill_n(to.data, depth * to.stride, 0);
    kernels::copy(matrix.from(0, column * view.strides.back()), view.strides.back(), to, depth, width);
  }
}

bool is_read_in_place(const View& view, int64_t rows) {
  constexpr int64_t kMostRows = 3;
  return rows <= kMostRows && (view.strides.back() == 1 || view.strides[view.rank() - 2] == 1);
}

}  // namespace tracefold::runtime
