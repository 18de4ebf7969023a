// The one way in which weights are packed. Each column of the product, which is one output of a layer, is a series
// of units. A panel interleaves those of some neighbouring columns, so that a vector holds one unit of each.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

#include <cstddef>

namespace tracefold::kernels {

struct PanelLayout {
  int64_t columns = 0;
  int64_t units = 0;       ///< Of a column. They are the rows of a panel.
  int64_t unit_bytes = 4;  ///< Or 2.
  int64_t width = 1;
  int64_t last_width_step = 1;  ///< A last panel is filled with zeros up to a multiple of this.
  int64_t bundle = columns;     ///< So many columns have panels of their own, as those of a group do.

  int64_t column_bytes() const { return units * unit_bytes; }
  int64_t bytes() const { return offset_of(round_up(columns, bundle)); }
  /// For a column that begins a panel.
  int64_t offset_of(int64_t column) const {
    const int64_t padding = column < bundle ? 0 : column / bundle * (round_up(bundle, last_width_step) - bundle);
    return (column + padding) * column_bytes();
  }
  /// The columns of the panel that holds this one.
  Range panel_of(int64_t column) const {
    const int64_t first = column - (column % bundle % width);
    return {first, std::min({first + width, round_up(column + 1, bundle), columns})};
  }
  auto operator<=>(const PanelLayout&) const = default;
};

/// `plain` has the units of one column after another. `panels` start as zeros.
void pack(const PanelLayout& layout, const std::byte* plain, std::byte* panels);
void unpack(const PanelLayout& layout, const std::byte* panels, std::byte* plain);

/// Where the units of one column lie. The stride counts bytes.
Rows<const std::byte> units_of(const PanelLayout& layout, const std::byte* panels, int64_t column);

}  // namespace tracefold::kernels
