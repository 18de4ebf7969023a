#include <tracefold/runtime/kernels/matrix/panels.h>

#include <cstring>

namespace tracefold::kernels {
namespace {

// Strides count units. The copy kernel only moves its elements, so any four bytes can pass for a float.
void transpose(int64_t unit_bytes, Rows<const std::byte> from, Rows<std::byte> to, int64_t rows, int64_t columns) {
  if (unit_bytes == sizeof(float))
    return copy({reinterpret_cast<const float*>(from.data), 1}, from.stride,
                {reinterpret_cast<float*>(to.data), to.stride}, rows, columns);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      std::memcpy(to[2 * row] + (2 * column), from[2 * column] + (2 * row), 2);
  }
}

// Calls `visit(columns, width)`.
void for_panels(const PanelLayout& layout, const auto& visit) {
  for (Range panel; panel.end < layout.columns;) {
    panel = layout.panel_of(panel.end);
    visit(panel, round_up(panel.size(), layout.last_width_step));
  }
}

}  // namespace

void pack(const PanelLayout& layout, const std::byte* plain, std::byte* panels) {
  for_panels(layout, [&](Range columns, int64_t width) {
    transpose(layout.unit_bytes, {plain + (columns.begin * layout.column_bytes()), layout.units},
              {panels + layout.offset_of(columns.begin), width}, layout.units, columns.size());
  });
}

void unpack(const PanelLayout& layout, const std::byte* panels, std::byte* plain) {
  for_panels(layout, [&](Range columns, int64_t width) {
    transpose(layout.unit_bytes, {panels + layout.offset_of(columns.begin), width},
              {plain + (columns.begin * layout.column_bytes()), layout.units}, columns.size(), layout.units);
  });
}

Rows<const std::byte> units_of(const PanelLayout& layout, const std::byte* panels, int64_t column) {
  const Range panel = layout.panel_of(column);
  return {panels + layout.offset_of(panel.begin) + ((column - panel.begin) * layout.unit_bytes),
          round_up(panel.size(), layout.last_width_step) * layout.unit_bytes};
}

}  // namespace tracefold::kernels
