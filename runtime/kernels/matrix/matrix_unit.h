// The product on instructions that multiply whole tiles, such as AMX's and Arm's. One loop serves them all; a unit
// brings only its innermost part.
//
// Both operands go in *steps* of 64 bytes: for a row, 32 bfloat16 or 64 bytes, and for the weight, the 16 units
// that meet those. To be as accurate as TF32, a float is split into two bfloat16, which are two steps: the float
// rounded, and then what that has lost. Three of their four products count.
#pragma once

#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

namespace tracefold::kernels {

/// The rows of a step of the weight, and its columns.
inline constexpr int64_t kUnitSide = 16;

/// Up to 32 rows times up to 32 columns, over some steps.
struct UnitTile {
  static constexpr int64_t kSide = 2 * kUnitSide;

  Rows<const std::byte> rows;  ///< Those up to the next multiple of 16 may be read.
  int64_t height = 0;
  std::array<Rows<const std::byte>, 2> weights;  ///< For each 16 columns. The second may be null.
  int64_t steps = 0;
  bool continues = false;  ///< It adds to the sums, and does not start from zero.
  Rows<std::byte> sums;    ///< Of 32 bits, and 32 by 32.

  /// The weights that come next, and how many of their rows to fetch at each step.
  std::array<Rows<const std::byte>, 2> upcoming;
  int64_t fetches_of_step = 0;

  [[gnu::always_inline]] void fetch_upcoming(int64_t step) const {
    for (int64_t row = step * fetches_of_step; row < (step + 1) * fetches_of_step; ++row) {
      for (const Rows<const std::byte>& half : upcoming) __builtin_prefetch(half[row], 0, 2);
    }
  }
};

struct MatrixUnit {
  void (*multiply)(const UnitTile&) = nullptr;
  // Around the tiles of a product. They may be null.
  void (*begin)() = nullptr;
  void (*end)() = nullptr;
};

enum class UnitOperands : std::uint8_t { Bytes, Bf16, SplitBf16 };

void multiply_on(const MatrixUnit& unit, UnitOperands operands, const Product& product);

/// A kernel's row of the table, without its name, its target and its rate.
MicroKernel unit_kernel(UnitOperands operands, std::string_view arithmetic, void (*multiply)(const Product&));

const Preparation& preparation_of(UnitOperands operands);
/// In bytes. An odd count of cache lines keeps the rows of a tile out of each other's cache sets.
constexpr int64_t unit_row_stride(int64_t units) { return kCacheLine * ((ceil_div(units, 2 * kUnitSide) * 2) + 1); }

}  // namespace tracefold::kernels
