// A slice of 32 columns fills most of the first-level cache, and stays there while all tiles of a block pass over
// it. Between the slices of those columns, their sums wait in a buffer.
#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/matrix/matrix_unit.h>

#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/matrix/matrix_unit.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kSide = UnitTile::kSide;
constexpr int64_t kStepsOfSlice = 16;
constexpr int64_t kUnitsOfSlice = kStepsOfSlice * kUnitSide;
static_assert(kMostBlockRows % kSide == 0 && kSide * kSide <= kMostTileRows * kMostTileColumns);

using Halves = std::array<Rows<const std::byte>, 2>;

class Slices {
 public:
  Slices(const Panels& right, bool has_bytes, int64_t units)
      : layout_{right.columns, right.rows, 4, has_bytes ? kPanelWidth : kUnitSide, has_bytes ? kLanes : kUnitSide},
        panels_(right.data),
        units_(units) {}

  // The last units of bytes may not make a step. They are then a slice of their own.
  Range from(int64_t unit) const {
    const int64_t whole = units_ / kUnitSide * kUnitSide;
    return {unit, unit < whole ? std::min(unit + kUnitsOfSlice, whole) : units_};
  }

  // A half that does not exist is null.
  Halves in_place(int64_t column, int64_t unit) const {
    Halves halves;
    for (size_t i = 0; i < halves.size() && column < layout_.columns; ++i, column += kUnitSide)
      halves[i] = units_of(layout_, panels_, column).from(unit);
    return halves;
  }

  Halves after(int64_t column, Range units) const {
    Halves halves = units.end < units_ ? in_place(column, units.end) : in_place(column + kSide, 0);
    if (halves[0].data == nullptr) halves = in_place(column, units.begin);
    if (halves[1].data == nullptr) halves[1] = halves[0];
    return halves;
  }

  // Whole steps of 16 columns may be read. Where the panels do not have those, they are copied.
  Halves readable(int64_t column, Range units) {
    Halves halves = in_place(column, units.begin);
    for (size_t i = 0; i < halves.size(); ++i, column += kUnitSide) {
      const int64_t width = std::min(kUnitSide, round_up(layout_.columns, layout_.last_width_step) - column);
      if (halves[i].data == nullptr || (width == kUnitSide && units.size() % kUnitSide == 0)) continue;
      const Rows<std::byte> copy{copies_[i], kCacheLine};
      std::fill(copy[0], copy[round_up(units.size(), kUnitSide)], std::byte());
      for (int64_t unit = 0; unit < units.size(); ++unit) std::copy_n(halves[i][unit], 4 * width, copy[unit]);
      halves[i] = copy;
    }
    return halves;
  }

 private:
  PanelLayout layout_;
  const std::byte* panels_;
  int64_t units_;
  alignas(kCacheLine) std::byte copies_[2][kUnitsOfSlice * kCacheLine];
};

void finish_floats(Rows<const float> sums, const Output& how, const QuickEpilogue& quick, Range rows,
                   Range columns) {
  const QuickActivation activation = quick.activation();
  const Rows<const float> addend = quick.addend().from(rows.begin, columns.begin);
  const Rows<float> out = how.out.floats().from(rows.begin, columns.begin);
  for_vectors(columns.size(), [&](int64_t i, auto access) TRACEFOLD_INLINE {
    const Vec bias = how.bias != nullptr ? load(how.bias + columns.begin + i) : splat(0);
    for (int64_t row = 0; row < rows.size(); ++row) {
      Vec value = hn::Add(load(sums[row] + i), bias);
      if (addend.data != nullptr) value = hn::Add(value, access.get(addend[row] + i));
      access.put(activation(value), out[row] + i);
    }
  });
}

void multiply_on_for(const MatrixUnit& unit, UnitOperands operands, const Product& product) {
  const auto& [a, right, how, scratch, upcoming] = product;
  const bool has_bytes = operands == UnitOperands::Bytes;
  const int64_t units = has_bytes ? right.rows : preparation_of(operands).units(a.depth());
  const Epilogue epilogue = how.epilogue();
  const QuickEpilogue quick(epilogue);
  const Rows<const std::byte> rows{reinterpret_cast<const std::byte*>(scratch), unit_row_stride(right.rows)};
  const int64_t fetches = ceil_div(kUnitSide, ceil_div(a.rows(), kSide));
  Slices slices(right, has_bytes, units);
  alignas(kCacheLine) std::byte buffer[kMostBlockRows * kSide * 4];
  const Rows<std::byte> sums{buffer, kSide * 4};
  const auto finish_tile = [&](const std::byte* tile, Range tile_rows, Range columns) {
    if (has_bytes) {
      requantize_tile({reinterpret_cast<const int32_t*>(tile), kSide}, product.out, tile_rows.begin, columns.begin,
                      tile_rows.size(), columns.size());
    } else {
      finish_floats({reinterpret_cast<const float*>(tile), kSide}, product.out, quick, tile_rows, columns);
    }
  };

  if (unit.begin != nullptr) unit.begin();
  for (int64_t column = 0; column < right.columns; column += kSide) {
    const Range columns{column, std::min(column + kSide, right.columns)};
    for (Range slice = slices.from(0); slice.begin < units; slice = slices.from(slice.end)) {
      UnitTile tile{.weights = slices.readable(column, slice),
                    .steps = ceil_div(slice.size(), kUnitSide),
                    .continues = slice.begin > 0,
                    .upcoming = slices.after(column, slice),
                    .fetches_of_step = fetches};
      for (int64_t row = 0; row < a.rows(); row += kSide) {
        tile.rows = rows.from(row, 4 * slice.begin);
        tile.height = std::min(kSide, a.rows() - row);
        tile.sums = sums.from(slice.size() < units ? row : 0);
        unit.multiply(tile);
        for (Rows<const std::byte>& half : tile.upcoming) half = half.from(tile.steps * fetches);
        if (slice.end == units) finish_tile(tile.sums[0], {row, row + tile.height}, columns);
      }
    }
  }
  if (unit.end != nullptr) unit.end();
  if (!has_bytes) quick.finish_stored(how.out.floats(), 0, a.rows(), right.columns);
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(multiply_on_for);

void multiply_on(const MatrixUnit& unit, UnitOperands operands, const Product& product) {
  HWY_DYNAMIC_DISPATCH(multiply_on_for)(unit, operands, product);
}

MicroKernel unit_kernel(UnitOperands operands, std::string_view arithmetic, void (*multiply)(const Product&)) {
  const bool has_bytes = operands == UnitOperands::Bytes;
  const double noise = operands == UnitOperands::Bf16 ? 2.4e-3 : 5e-6;
  const int64_t input_bytes = operands == UnitOperands::Bf16 ? 2 : 4;
  return {.input = has_bytes ? Format::U8 : Format::F32,
          .weight = has_bytes ? Format::I8 : Format::F32,
          .arithmetic = arithmetic,
          .preparation = &preparation_of(operands),
          .panel_width = kUnitSide,
          .last_width_step = kUnitSide,
          .tile_rows = UnitTile::kSide,
          .row_step = kUnitSide,
          .depth_step = has_bytes ? kCacheLine : kCacheLine / 2,
          .least_block_rows = 3 * UnitTile::kSide,
          .most_block_bytes = 3 * kLevel2Bytes / 2,  // Cores with such a unit have twice the usual cache.
          .input_bytes = has_bytes ? 1 : input_bytes,
          .depth_of_lane = has_bytes ? 8 : 8 / input_bytes,
          .error = has_bytes ? 0 : 2 * noise,
          .noise = has_bytes ? 0 : noise,
          .multiply = multiply};
}

}  // namespace tracefold::kernels
#endif
