// Matrices whose elements have a format, and the conversions between formats.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

/// Saved modules hold these numbers.
enum class Format : std::uint8_t {
  F32 = 0,
  Bf16 = 1,
  F16 = 2,
  U8 = 3,          ///< With one scale and one zero point.
  I8 = 4,          ///< With a scale for each output.
  I8InGroups = 5,  ///< With a scale for each group of inputs; see matrix/compressed.h.
  I4InGroups = 6,  ///< With an offset too.
};

/// How the values between layers are held. A byte q, from 0 to `max`, stands for `(q - zero_point) * scale`.
struct Encoding {
  Format format = Format::F32;
  float scale = 1;
  int32_t zero_point = 0;
  int32_t max = 255;

  bool has_bytes() const { return format == Format::U8; }
  int64_t element_bytes() const { return has_bytes() ? 1 : sizeof(float); }
  bool operator==(const Encoding&) const = default;
};

/// A kernel may read, but not use, so many bytes past an input that has bytes.
inline constexpr int64_t kByteSlack = 64;

struct Cells {
  void* data = nullptr;
  int64_t stride = 0;
  Encoding encoding;

  static Cells of(Rows<float> rows) { return {rows.data, rows.stride}; }

  Rows<float> floats() const { return {static_cast<float*>(data), stride}; }
  Rows<uint8_t> bytes() const { return {static_cast<uint8_t*>(data), stride}; }
  Cells from(int64_t row, int64_t column = 0) const {
    return {
        encoding.has_bytes() ? static_cast<void*>(bytes().from(row, column).data) : floats().from(row, column).data,
        stride, encoding};
  }
};

/// Both leave floats as they are.
void load_cells(const Cells& from, Rows<float> to, int64_t rows, int64_t columns);
void store_cells(Rows<const float> from, const Cells& to, int64_t rows, int64_t columns);

/// Scales each row to span -127 to 127 around the zero point 128.
void quantize_rows(Rows<const float> from, Rows<uint8_t> to, float* scales, int64_t rows, int64_t columns);

struct CellOperand {
  Cells cells;
  bool broadcast = false;
};

/// `apply` for any cells. Bytes are widened a stretch at a time, in the first-level cache.
void apply(const Formula& formula, std::span<const CellOperand> operands, const Cells& out, int64_t rows,
           int64_t columns);

/// What becomes of a layer's sums: `out = last(first((sum + offset) * scale * row_scale + bias) + addend)`.
struct Output {
  // One for each column, with a vector's worth to spare. Sums of bytes need all three, and others none.
  const int32_t* offsets = nullptr;
  const float* scales = nullptr;
  const float* bias = nullptr;
  const float* row_scales = nullptr;  ///< May be null.
  Activation first;
  Cells addend;
  Activation last;
  Cells out;

  /// For floats.
  Epilogue epilogue() const { return {first, addend.floats(), last}; }
  Output from(int64_t row, int64_t column = 0) const {
    if (row == 0 && column == 0) return *this;
    const auto after = [](const auto* vector, int64_t count) {
      return vector != nullptr ? vector + count : nullptr;
    };
    return {after(offsets, column),
            after(scales, column),
            after(bias, column),
            after(row_scales, row),
            first,
            addend.from(row, column),
            last,
            out.from(row, column)};
  }
};

void requantize(Rows<const int32_t> sums, const Output& how, int64_t rows, int64_t columns);
/// The same from the activation `first` on, for values that it may overwrite.
void finish(Rows<float> values, const Output& how, int64_t rows, int64_t columns);

}  // namespace tracefold::kernels
