// Floats as 16-bit integers, with a scale for each block of a row and of a weight's column.
//
// A block is scaled to a Euclidean length of 46,300, or less if an element would not fit. By Cauchy and Schwarz
// the dot product of two blocks then fits 32 bits, and so does each sum on the way to it.
//
// A scale that is shared has a weakness that floats lack: a large element takes its neighbours' bits, even from a
// result that gives it no weight. Three things keep that from mattering:
//
// - Each input is multiplied by its *gain*, the length of its weights, and those are divided by it. An input is
//   then large only if it does much to the results.
// - A row is unfit if, in some block, under an eighth of the elements that are not zero keep eight bits, and most
//   of the block's length comes from inputs that some column all but ignores. The gains of those are negative.
// - A weight is unfit if over an eighth of some column rounds to zero, if its gains span over 60 binary orders,
//   or if it is so large that a sum times its scale could overflow.
#pragma once

#include <tracefold/runtime/kernels/matrix/preparation.h>

namespace tracefold::kernels {

inline constexpr int64_t kScaledBlock = 256;
/// In a column, a block is its scale and then its pairs.
inline constexpr int64_t kUnitsOfScaledBlock = 1 + (kScaledBlock / 2);

/// Prepared rows are [block][row], and this is the stride. A block of a row is its pairs, and its scale comes last.
/// That is zero for a block of zeros.
constexpr int64_t scaled_row_stride(int64_t units) {
  constexpr int64_t kLineUnits = kCacheLine / 4;
  return round_up(std::min(units, kUnitsOfScaledBlock) - 1, kLineUnits) + kLineUnits;
}

extern const Preparation kScaledPairs;

}  // namespace tracefold::kernels
