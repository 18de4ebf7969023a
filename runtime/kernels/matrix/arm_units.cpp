// Arm's instructions for small matrices, and its dot products of bytes, as matrix units. Highway has only the dot
// products, and those only on cores that also have bfloat16.
//
// Splitting floats would take three products and the shuffles for each, which is no faster than float32.
#include <tracefold/runtime/kernels/matrix/matrix_unit.h>

#include <hwy/detect_targets.h>

#if HWY_ARCH_ARM_A64

#include <arm_neon.h>

// A function runs only where the CPU has the instructions that it names.
#define TRACEFOLD_EXTENSIONS __attribute__((target("arch=armv8.2-a+dotprod+i8mm+bf16")))
#define TRACEFOLD_UNROLL _Pragma("GCC unroll 16")

namespace tracefold::kernels {
namespace {

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kVectorsOfStep = kCacheLine / kVectorBytes;

TRACEFOLD_EXTENSIONS inline uint32x4_t load(const std::byte* from) {
  return vreinterpretq_u32_u8(vld1q_u8(reinterpret_cast<const uint8_t*>(from)));
}
TRACEFOLD_EXTENSIONS inline void store(uint32x4_t x, std::byte* to) {
  vst1q_u8(reinterpret_cast<uint8_t*>(to), vreinterpretq_u8_u32(x));
}
TRACEFOLD_EXTENSIONS inline uint32x4_t lower_halves(uint32x4_t a, uint32x4_t b) {
  return vcombine_u32(vget_low_u32(a), vget_low_u32(b));
}
TRACEFOLD_EXTENSIONS inline uint32x4_t upper_halves(uint32x4_t a, uint32x4_t b) {
  return vcombine_u32(vget_high_u32(a), vget_high_u32(b));
}

// Two rows times two columns, with 8 bytes of each, into a square of sums.
template <UnitOperands kOperands>
TRACEFOLD_EXTENSIONS inline uint32x4_t add_square(uint32x4_t sums, uint32x4_t rows, uint32x4_t columns) {
  if constexpr (kOperands == UnitOperands::Bytes) {
    return vreinterpretq_u32_s32(
        vusmmlaq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_u8_u32(rows), vreinterpretq_s8_u32(columns)));
  } else {
    return vreinterpretq_u32_f32(
        vbfmmlaq_f32(vreinterpretq_f32_u32(sums), vreinterpretq_bf16_u32(rows), vreinterpretq_bf16_u32(columns)));
  }
}

// 8 rows by 8 columns, as 4 by 4 squares.
template <UnitOperands kOperands>
TRACEFOLD_EXTENSIONS void multiply_squares(const UnitTile& tile, Rows<const std::byte> rows,
                                           Rows<const std::byte> weights, Rows<std::byte> out) {
  uint32x4_t sums[4][4];
  TRACEFOLD_UNROLL for (int64_t i = 0; i < 8; ++i) {
    const std::byte* place = out[i / 2 * 2] + (i % 2 * kVectorBytes);
    const uint32x4_t first = tile.continues ? load(place) : vdupq_n_u32(0);
    const uint32x4_t second = tile.continues ? load(place + out.stride) : vdupq_n_u32(0);
    sums[i / 2][i % 2 * 2] = lower_halves(first, second);
    sums[i / 2][(i % 2 * 2) + 1] = upper_halves(first, second);
  }
  for (int64_t k = 0; k < tile.steps * kVectorsOfStep; ++k, rows.data += kVectorBytes, weights.data = weights[4]) {
    uint32x4_t columns[2][4];
    TRACEFOLD_UNROLL for (int64_t i = 0; i < 4; ++i) {
      const std::byte* place = weights[i / 2 * 2] + (i % 2 * kVectorBytes);
      columns[i / 2][i % 2 * 2] = vzip1q_u32(load(place), load(place + weights.stride));
      columns[i / 2][(i % 2 * 2) + 1] = vzip2q_u32(load(place), load(place + weights.stride));
    }
    TRACEFOLD_UNROLL for (int64_t r = 0; r < 4; ++r) {
      const uint32x4_t first = load(rows[2 * r]);
      const uint32x4_t second = load(rows[(2 * r) + 1]);
      TRACEFOLD_UNROLL for (int64_t c = 0; c < 4; ++c) {
        sums[r][c] = add_square<kOperands>(sums[r][c], lower_halves(first, second), columns[0][c]);
        sums[r][c] = add_square<kOperands>(sums[r][c], upper_halves(first, second), columns[1][c]);
      }
    }
  }
  TRACEFOLD_UNROLL for (int64_t i = 0; i < 8; ++i) {
    std::byte* place = out[i / 2 * 2] + (i % 2 * kVectorBytes);
    store(lower_halves(sums[i / 2][i % 2 * 2], sums[i / 2][(i % 2 * 2) + 1]), place);
    store(upper_halves(sums[i / 2][i % 2 * 2], sums[i / 2][(i % 2 * 2) + 1]), place + out.stride);
  }
}

template <UnitOperands kOperands>
TRACEFOLD_EXTENSIONS void multiply_in_squares(const UnitTile& tile) {
  for (int64_t step = 0; step < tile.steps; ++step) tile.fetch_upcoming(step);
  for (int64_t column = 0; column < (tile.weights[1].data != nullptr ? 2 : 1) * kUnitSide; column += 8) {
    for (int64_t row = 0; row < tile.height; row += 8)
      multiply_squares<kOperands>(tile, tile.rows.from(row),
                                  tile.weights[column / kUnitSide].from(0, column % kUnitSide * 4),
                                  tile.sums.from(row, column * 4));
  }
}

// `kRows` rows by 16 columns. The instruction wants signed bytes, so each input is taken less 128.
template <int kRows>
TRACEFOLD_EXTENSIONS inline void add_dots(int32x4_t (&sums)[kRows][4], Rows<const std::byte> rows, int64_t row_step,
                                          Rows<const std::byte> weights, int64_t steps) {
  for (int64_t k = 0; k < steps * kVectorsOfStep; ++k, rows.data += row_step, weights.data = weights[4]) {
    int8x16_t left[kRows];
    TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) left[r] =
        vreinterpretq_s8_u32(veorq_u32(load(rows[r]), vdupq_n_u32(0x80808080)));
    TRACEFOLD_UNROLL for (int64_t v = 0; v < 4; ++v) {
      int8x16_t right[4];
      TRACEFOLD_UNROLL for (int i = 0; i < 4; ++i) right[i] =
          vreinterpretq_s8_u32(load(weights[i] + (v * kVectorBytes)));
      TRACEFOLD_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] = vdotq_laneq_s32(vdotq_laneq_s32(sums[r][v], right[0], left[r], 0), right[1], left[r], 1);
        sums[r][v] = vdotq_laneq_s32(vdotq_laneq_s32(sums[r][v], right[2], left[r], 2), right[3], left[r], 3);
      }
    }
  }
}

// The sums of a row of zeros are what that takes from every row.
TRACEFOLD_EXTENSIONS void multiply_in_dots(const UnitTile& tile) {
  static constexpr std::array<std::byte, kVectorBytes> kZeros{};
  for (int64_t step = 0; step < tile.steps; ++step) tile.fetch_upcoming(step);
  for (int64_t half = 0; half < 2 && tile.weights[half].data != nullptr; ++half) {
    int32x4_t of_zeros[1][4] = {};
    add_dots(of_zeros, {kZeros.data()}, 0, tile.weights[half], tile.steps);
    for (int64_t row = 0; row < tile.height; row += 4) {
      const Rows<std::byte> out = tile.sums.from(row, half * kCacheLine);
      int32x4_t sums[4][4] = {};
      add_dots(sums, tile.rows.from(row), kVectorBytes, tile.weights[half], tile.steps);
      TRACEFOLD_UNROLL for (int64_t i = 0; i < 16; ++i) {
        std::byte* place = out[i / 4] + (i % 4 * kVectorBytes);
        const uint32x4_t sum = vreinterpretq_u32_s32(vsubq_s32(sums[i / 4][i % 4], of_zeros[0][i % 4]));
        store(tile.continues ? vaddq_u32(sum, load(place)) : sum, place);
      }
    }
  }
}

// The rates count instructions, shuffles among them. A float32 multiply-add has 4.
template <UnitOperands kOperands, void (*kMultiply)(const UnitTile&), bool Cpu::* kHasIt>
bool add_unit(std::string_view name, std::string_view arithmetic, double rate) {
  MicroKernel kernel = unit_kernel(kOperands, arithmetic,
                                   [](const Product& product) { multiply_on({kMultiply}, kOperands, product); });
  kernel.name = name;
  kernel.target = HWY_NEON_WITHOUT_AES;
  kernel.rate = rate;
  kernel.share_of_rate = [] { return cpu().*kHasIt ? 1.0 : 0.0; };
  return add_micro_kernel(kernel);
}

using enum UnitOperands;

[[maybe_unused]] const bool kAreAdded =
    add_unit<Bf16, multiply_in_squares<Bf16>, &Cpu::has_bfmmla>("bfmmla", "bfloat16", 10) &&
    add_unit<Bytes, multiply_in_squares<Bytes>, &Cpu::has_usmmla>("usmmla", "int8", 21) &&
    add_unit<Bytes, multiply_in_dots, &Cpu::has_sdot>("sdot", "int8", 14);

}  // namespace
}  // namespace tracefold::kernels

#endif
