// The 8-bit kernels, under the same rules as the float ones. Activations are unsigned bytes, weights signed bytes
// and sums 32 bits. A kernel may read, but not use, up to kByteSlack bytes past its input.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

inline constexpr int64_t kByteSlack = 64;

/// Whether products are summed in 32 bits. If not, they pass through 16 in pairs, and two neighbouring weights of
/// one sign must not add up to more than 128.
bool sums_exactly();

/// A byte q, from 0 to `max`, stands for `(q - zero_point) * scale`. A scale of zero stands for floats.
struct Encoding {
  float scale = 0;
  int32_t zero_point = 0;
  int32_t max = 255;

  bool has_bytes() const { return scale != 0; }
  bool operator==(const Encoding&) const = default;
};

/// A matrix of floats, or of bytes on a grid.
struct Cells {
  void* data = nullptr;
  int64_t stride = 0;
  Encoding encoding;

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

/// `out = last(first((sum + offset) * scale * row_scale + bias) + addend)`
struct Requantization {
  // One for each column, padded to whole vectors.
  const int32_t* offsets = nullptr;
  const float* scales = nullptr;
  const float* bias = nullptr;
  const float* row_scales = nullptr;  ///< May be null.
  Activation first;
  Cells addend;
  Activation last;
  Cells out;

  Requantization from(int64_t row, int64_t column = 0) const {
    return {offsets + column,
            scales + column,
            bias + column,
            row_scales != nullptr ? row_scales + row : nullptr,
            first,
            addend.from(row, column),
            last,
            out.from(row, column)};
  }
};

void requantize(Rows<const int32_t> sums, const Requantization& how, int64_t rows, int64_t columns);

/// As the float product, with four bytes of depth in each float's place. Segments are a multiple of 4 long.
///
/// Where sums are not exact, it is faster if it `joins_pairs`. The limit on weights then holds for four together:
/// of each eight in a segment, those at 0, 1, 4 and 5, and the other four.
void gemm(const PatchesOf<uint8_t>& a, Range rows, const int32_t* panels, int64_t columns,
          const Requantization& how, bool joins_pairs);

/// `taps` are [channels / lanes][row][column][lanes]. Where sums are exact, each holds the bytes of four rows, and
/// those beyond the window do not matter. `padding` is a pixel of zero points. `how` starts at the image's first
/// pixel.
void depthwise(const ImageOf<uint8_t>& in, const Window& window, const int32_t* taps, const uint8_t* padding,
               const Requantization& how, int64_t out_width, Range rows);

void max_pool(const ImageOf<uint8_t>& in, const Window& window, const ImageOf<uint8_t>& out, Range rows);

/// `sums` is padded to whole vectors.
void column_sums(Rows<const uint8_t> x, int32_t* sums, int64_t rows, int64_t columns);

}  // namespace tracefold::kernels
