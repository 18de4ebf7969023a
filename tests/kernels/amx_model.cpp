// AMX's tile registers in software, after Intel's manual, so that its kernels are tested on any x86. They are rows
// of the table that are too slow to be chosen, unless a test prefers them.
#include <tracefold/runtime/kernels/matrix/amx.h>

#include <hwy/detect_targets.h>

#include <bit>
#include <cstring>
#include <stdexcept>

#if HWY_ARCH_X86

namespace tracefold::kernels {
namespace {

class ModelTiles {
 public:
  static void configure() { registers() = {.is_configured = true}; }
  static void release() { registers().is_configured = false; }

  template <int kTile>
  static void zero() {
    tile(kTile) = {};
  }
  template <int kTile>
  static void load(Rows<const std::byte> from) {
    for (int64_t row = 0; row < kUnitSide; ++row) std::memcpy(tile(kTile)[row].data(), from[row], kCacheLine);
  }
  template <int kTile>
  static void stream(Rows<const std::byte> from) {
    load<kTile>(from);
  }
  template <int kTile>
  static void store(Rows<std::byte> to) {
    for (int64_t row = 0; row < kUnitSide; ++row) std::memcpy(to[row], tile(kTile)[row].data(), kCacheLine);
  }

  template <int kSums, int kRows, int kWeights>
  static void add_products_of_bytes() {
    add_products<kSums, kRows, kWeights>([](uint32_t sum, uint32_t left, uint32_t right) {
      for (; left != 0; left >>= 8U, right >>= 8U) sum += static_cast<uint8_t>(left) * static_cast<int8_t>(right);
      return sum;
    });
  }

  template <int kSums, int kRows, int kWeights>
  static void add_products_of_bf16() {
    add_products<kSums, kRows, kWeights>([](uint32_t sum, uint32_t left, uint32_t right) {
      constexpr uint32_t kUpper = 0xFFFF0000;
      const float even = flushed(left << 16U) * flushed(right << 16U);
      const float odd = flushed(left & kUpper) * flushed(right & kUpper);
      return std::bit_cast<uint32_t>(flushed(std::bit_cast<uint32_t>(flushed(sum) + even + odd)));
    });
  }

 private:
  using Tile = std::array<std::array<uint32_t, kUnitSide>, kUnitSide>;

  struct Registers {
    std::array<Tile, 8> tiles{};
    bool is_configured = false;
  };

  static Registers& registers() {
    thread_local Registers all;
    return all;
  }

  static Tile& tile(int number) {
    if (!registers().is_configured) throw std::logic_error("a tile is used without a configuration");
    return registers().tiles.at(number);
  }

  static float flushed(uint32_t bits) {
    constexpr uint32_t kExponent = 0x7F800000;
    return (bits & kExponent) == 0 ? 0 : std::bit_cast<float>(bits);
  }

  template <int kSums, int kRows, int kWeights>
  static void add_products(const auto& add) {
    static_assert(kSums != kRows && kRows != kWeights && kWeights != kSums);
    Tile& sums = tile(kSums);
    const Tile& rows = tile(kRows);
    const Tile& weights = tile(kWeights);
    for (int64_t m = 0; m < kUnitSide; ++m) {
      for (int64_t k = 0; k < kUnitSide; ++k) {
        for (int64_t n = 0; n < kUnitSide; ++n) sums[m][n] = add(sums[m][n], rows[m][k], weights[k][n]);
      }
    }
  }
};

[[maybe_unused]] const bool kAreAdded = add_amx_kernels<ModelTiles>(
    {"model_of_amx_bytes", "model_of_amx_bf16", "model_of_amx_split_bf16"}, HWY_AVX2, [] { return 1e-4; });

}  // namespace
}  // namespace tracefold::kernels

#endif
