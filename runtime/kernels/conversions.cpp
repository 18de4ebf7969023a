// Between floats, sums and bytes. Floats are rounded to a grid as ATen's fake quantize does it, ties included.
#include <tracefold/runtime/kernels/cells.h>
#include <tracefold/runtime/kernels/targets.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/conversions.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

void load_cells_for(const Cells& from, Rows<float> to, int64_t rows, int64_t columns) {
  if (!from.encoding.has_bytes()) return copy(from.floats(), 1, to, rows, columns);
  if (from.stride == columns && to.stride == columns) columns *= std::exchange(rows, 1);
  const Sums zero_point = hn::Set(SumTag(), from.encoding.zero_point);
  const Vec scale = splat(from.encoding.scale);
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* bytes = from.bytes()[row];
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      access.put(hn::Mul(to_floats(hn::Sub(widen(bytes + i), zero_point)), scale), to[row] + i);
    });
  }
}

HWY_INLINE void quantize_row(const float* from, Encoding encoding, uint8_t* to, int64_t columns) {
  const Vec inverse = splat(1 / encoding.scale);
  const Vec low = splat(static_cast<float>(-encoding.zero_point));
  const Vec high = splat(static_cast<float>(encoding.max - encoding.zero_point));
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  const Vec magic = splat(0x1.8p23F);
  const Sums zero_point = hn::Set(SumTag(), encoding.zero_point);
  for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
    const Vec steps = hn::Min(hn::Max(hn::Mul(access.get(from + i), inverse), low), high);
    put_bytes(hn::Add(hn::BitCast(SumTag(), hn::Add(steps, magic)), zero_point), to + i, access);
  });
}

void store_cells_for(Rows<const float> from, const Cells& to, int64_t rows, int64_t columns) {
  if (!to.encoding.has_bytes()) return copy(from, 1, to.floats(), rows, columns);
  if (from.stride == columns && to.stride == columns) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) quantize_row(from[row], to.encoding, to.bytes()[row], columns);
}

// A row that is not finite gets a scale of NaN, which its results inherit.
void quantize_rows_for(Rows<const float> from, Rows<uint8_t> to, float* scales, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    Vec largest = splat(0);
    Vec poison = splat(0);
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec x = access.get(from[row] + i);
      largest = hn::Max(largest, hn::Abs(x));
      poison = hn::Or(poison, hn::Sub(x, x));
    });
    const float scale = std::max(hn::ReduceMax(Tag(), largest) / 127, std::numeric_limits<float>::min());
    scales[row] = scale + hn::ReduceSum(Tag(), poison);
    quantize_row(from[row], {Format::U8, scale, 128}, to[row], columns);
  }
}

void requantize_for(Rows<const int32_t> sums, const Output& how, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += kMostTileRows) {
    for (int64_t column = 0; column < columns; column += kMostTileColumns) {
      requantize_tile(sums.from(row, column), how, row, column, std::min(kMostTileRows, rows - row),
                      std::min(kMostTileColumns, columns - column));
    }
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(load_cells_for);
HWY_EXPORT(store_cells_for);
HWY_EXPORT(quantize_rows_for);
HWY_EXPORT(requantize_for);

void load_cells(const Cells& from, Rows<float> to, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(load_cells_for)(from, to, rows, columns);
}

void store_cells(Rows<const float> from, const Cells& to, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(store_cells_for)(from, to, rows, columns);
}

void quantize_rows(Rows<const float> from, Rows<uint8_t> to, float* scales, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(quantize_rows_for)(from, to, scales, rows, columns);
}

void requantize(Rows<const int32_t> sums, const Output& how, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(requantize_for)(sums, how, rows, columns);
}

namespace {

constexpr int64_t kStretch = 1024;

// For at most a stretch of cells, from this row and column on.
void apply_to_stretch(const Formula& formula, std::span<const CellOperand> operands, const Cells& out, Range rows,
                      Range columns) {
  alignas(64) float buffers[4][kStretch];
  const int64_t width = columns.size();
  std::array<Operand, 3> floats;
  for (size_t i = 0; i < operands.size(); ++i) {
    const auto& [cells, broadcast] = operands[i];
    const Cells part = cells.from(rows.begin, broadcast ? 0 : columns.begin);
    floats[i] = {cells.encoding.has_bytes() ? Rows<float>{buffers[i], width} : part.floats(), broadcast};
    if (cells.encoding.has_bytes()) load_cells(part, {buffers[i], width}, rows.size(), broadcast ? 1 : width);
  }
  const bool only_converts =
      formula.kind == Formula::Kind::First && formula.activation == Activation() && !floats[0].broadcast;
  if (!only_converts) apply(formula, floats, {buffers[3], width}, rows.size(), width);
  store_cells(only_converts ? floats[0].rows : Rows<const float>{buffers[3], width},
              out.from(rows.begin, columns.begin), rows.size(), width);
}

}  // namespace

void apply(const Formula& formula, std::span<const CellOperand> operands, const Cells& out, int64_t rows,
           int64_t columns) {
  const int64_t width = std::min(columns, kStretch);
  const int64_t height = kStretch / width;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0; column < columns; column += width) {
      apply_to_stretch(formula, operands, out, {row, std::min(row + height, rows)},
                       {column, std::min(column + width, columns)});
    }
  }
}

void finish(Rows<float> values, const Output& how, int64_t rows, int64_t columns) {
  const bool adds = how.addend.data != nullptr;
  if (values.stride == columns && how.out.stride == columns && (!adds || how.addend.stride == columns))
    columns *= std::exchange(rows, 1);
  if (adds) finish({.last = how.first}, values, rows, columns);
  const Formula formula{.kind = adds ? Formula::Kind::WeightedSum : Formula::Kind::First, .activation = how.last};
  const std::array operands{CellOperand{Cells::of(values)}, CellOperand{how.addend}};
  apply(formula, std::span(operands).first(adds ? 2 : 1), how.out, rows, columns);
}

}  // namespace tracefold::kernels
#endif
