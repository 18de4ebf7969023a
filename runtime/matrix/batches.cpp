#include <tracefold/runtime/matrix/batches.h>

namespace tracefold::runtime {

View transposed(const View& view) {
  Dims axes = row_major(view.rank());
  if (view.rank() >= 2) std::swap(axes[view.rank() - 2], axes.back());
  return view.permuted(axes);
}

kernels::PanelLayout float_panels(const kernels::MicroKernel& kernel, int64_t depth, int64_t columns) {
  return {columns, depth, sizeof(float), kernel.panel_width, kernel.last_width_step};
}

void pack_matrix(kernels::Rows<const float> matrix, int64_t column_stride, const kernels::PanelLayout& layout,
                 float* panels) {
  const int64_t depth = layout.units;
  if (layout.width == 1)
    return kernels::copy({matrix.data, column_stride}, matrix.stride, {panels, depth}, layout.columns, depth);
  // Rows that lie far apart are read a few at a time, each to its end.
  constexpr int64_t kFarFloats = 256;
  constexpr int64_t kStreams = 8;
  const int64_t band = matrix.stride >= kFarFloats && layout.columns > layout.width ? kStreams : depth;
  for (int64_t row = 0; row < depth; row += band) {
    const int64_t rows = std::min(band, depth - row);
    for (int64_t column = 0; column < layout.columns; column += layout.width) {
      const int64_t width = std::min(layout.width, layout.columns - column);
      const kernels::Rows<float> panel{panels + (column * depth), kernels::round_up(width, layout.last_width_step)};
      if (width < panel.stride) std::fill_n(panel[row], rows * panel.stride, 0);
      kernels::copy(matrix.from(row, column * column_stride), column_stride, panel.from(row), rows, width);
    }
  }
}

bool has_contiguous_axis(const View& view) {
  return view.strides.back() == 1 || view.strides[view.rank() - 2] == 1;
}

}  // namespace tracefold::runtime
