// The kernels for weights that are held in 16, 8 or 4 bits, under the same rules as the float ones. They read and
// write floats.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>

namespace tracefold::kernels {

/// The inputs that share a scale.
inline constexpr int64_t kGroup = 32;

enum class NarrowFormat : std::uint8_t { Bf16, F16, Int8, Int4 };

/// An output's weights are a series of 16-bit units, which has for each group:
///
///     Bf16, F16   32 weights
///     Int8        a bfloat16 scale, and 32 signed bytes
///     Int4        a bfloat16 scale and offset, and 16 bytes with the first half of the group in their low nibbles
constexpr int64_t units_of_group(NarrowFormat format) {
  if (format == NarrowFormat::Int4) return 2 + (kGroup / 4);
  return format == NarrowFormat::Int8 ? 1 + (kGroup / 2) : kGroup;
}

/// A weight in panels. A panel interleaves the units of `width` outputs. The last one, and each last group, is
/// filled with zeros.
struct NarrowMatrix {
  NarrowFormat format = NarrowFormat::Bf16;
  int64_t outputs = 0;
  int64_t inputs = 0;
  int64_t width = 1;  ///< For `narrow_gemm`, it must be `panel_width()`.
  const uint16_t* units = nullptr;
  const float* scales = nullptr;  ///< One more factor for each output, or null.

  int64_t groups() const { return ceil_div(inputs, kGroup); }
  int64_t units_of_output() const { return groups() * units_of_group(format); }
  int64_t unit_count() const { return round_up(outputs, width) * units_of_output(); }
  /// The place of an output's first unit. Each next one lies `width` further.
  int64_t start_of(int64_t output) const { return (output / width * width * units_of_output()) + (output % width); }
};

int64_t narrow_scratch_floats(const NarrowMatrix& weight, int64_t rows);

/// `out = epilogue(x * weight + bias)` in these columns, which begin with a panel. `bias` may be null. For weights
/// that are integers, each group of `x` is rounded to 16 bits, and one that is not finite gives NaN.
void narrow_gemm(Rows<const float> x, int64_t rows, const NarrowMatrix& weight, Range columns, const float* bias,
                 const Epilogue& epilogue, Rows<float> out, float* scratch);

/// The weights of one output as floats, with the bits that a decompress gives.
void widen_row(const NarrowMatrix& weight, int64_t output, float* out);

}  // namespace tracefold::kernels
