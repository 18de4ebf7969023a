// AMX's instructions. They are inline assembly, because GCC's intrinsics do not say that they read memory.
#include <tracefold/runtime/kernels/matrix/amx.h>

#include <hwy/detect_targets.h>

#if HWY_ARCH_X86_64

#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

namespace tracefold::kernels {
namespace {

struct alignas(kCacheLine) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfig) == 64);

struct AmxTiles {
  static void configure() {
    static constexpr TileConfig kConfig;
    asm volatile("ldtilecfg %0" : : "m"(kConfig));
  }
  static void release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kTile>
  static void load(Rows<const std::byte> from) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from.data), "r"(from.stride), "i"(kTile) : "memory");
  }
  // The same for what is not read again soon.
  template <int kTile>
  static void stream(Rows<const std::byte> from) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(from.data), "r"(from.stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void store(Rows<std::byte> to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to.data), "r"(to.stride), "i"(kTile) : "memory");
  }
  // The rows are unsigned, and the weights signed.
  template <int kSums, int kRows, int kWeights>
  static void add_products_of_bytes() {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kRows), "i"(kWeights));
  }
  template <int kSums, int kRows, int kWeights>
  static void add_products_of_bf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kRows), "i"(kWeights));
  }
};

// Linux grants the registers to the whole process, unless one of its signal stacks is too small to save them.
double share_of_rate() {
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  if (!cpu().has_amx) return 0;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return 1;  // NOLINT(*-vararg)
  refuse_kernel("this CPU has AMX, but Linux refuses it (" + std::generic_category().message(errno) +
                "), so slower kernels are used; it takes Linux 5.16, and signal stacks of AT_MINSIGSTKSZ bytes");
  return 0;
}

[[maybe_unused]] const bool kAreAdded =
    add_amx_kernels<AmxTiles>({"amx_bytes", "amx_bf16", "amx_split_bf16"}, HWY_AVX3, share_of_rate);

}  // namespace
}  // namespace tracefold::kernels

#endif
