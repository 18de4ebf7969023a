// Weights that are held in 16, 8 or 4 bits, and meet floats. A column is a series of 16-bit units, which has for
// each group of inputs:
//
//     Bf16, F16    32 weights
//     I8InGroups   a bfloat16 scale, and 32 signed bytes
//     I4InGroups   a bfloat16 scale and offset, and 16 bytes with the first half of the group in their low nibbles
#pragma once

#include <tracefold/runtime/kernels/cells.h>

#include <cstddef>

namespace tracefold::kernels {

/// The inputs that share a scale. The last group is filled with zeros.
inline constexpr int64_t kGroup = 32;

constexpr int64_t units_of_group(Format format) {
  if (format == Format::I4InGroups) return 2 + (kGroup / 4);
  return format == Format::I8InGroups ? 1 + (kGroup / 2) : kGroup;
}

/// The first weights of a column, with the bits that a decompress gives, times `scale`. Floats are only copied.
void decompress(Format format, Rows<const std::byte> units, float scale, std::span<float> out);

}  // namespace tracefold::kernels
