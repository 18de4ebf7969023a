// The model of the CPU. Nothing else asks for its vendor or its instruction sets.
#pragma once

#include <cstdint>

namespace tracefold::kernels {

struct Cpu {
  int64_t target = 0;  ///< Highway's bit for its best instruction set. Better ones have lower bits.
  const char* instruction_set = "";
  int64_t lanes = 0;        ///< Floats in a vector.
  int64_t panel_width = 0;  ///< Floats in a row of a matrix product's tile.
  /// Whether products of bytes are summed in 32 bits. If not, they pass through 16.
  bool sums_exactly = false;
  /// Whether the core splits each vector in two, and so does half as much in a cycle as its lanes suggest.
  bool splits_vectors = false;
  /// Whether a wide tile outruns the core's own prefetching, even from the second-level cache.
  bool needs_prefetches = false;

  // What Highway's instruction sets do not tell. The first two hold for vectors of `lanes`.
  bool has_vnni = false;  ///< One instruction multiplies pairs of 16-bit integers and adds them to the sums.
  bool multiplies_pairs_slowly = false;  ///< Without that one, it makes no more products of them than of floats.
  bool has_amx = false;
  bool has_sdot = false;
  bool has_usmmla = false;
  bool has_bfmmla = false;
};

const Cpu& cpu();
inline int64_t lanes() { return cpu().lanes; }
inline int64_t panel_width() { return cpu().panel_width; }

/// The rate of multiply-adds that one core reaches with nothing else to do.
double measure_peak_gflops();

// All blocking follows the least caches that today's server cores have, and not those of the CPU at hand, so that a
// step is cut in the same way on any machine.
inline constexpr int64_t kCacheLine = 64;
inline constexpr int64_t kLineFloats = kCacheLine / sizeof(float);
inline constexpr int64_t kLevel1Bytes = 32 << 10;
inline constexpr int64_t kLevel2Bytes = 512 << 10;
inline constexpr int64_t kLevel2Floats = kLevel2Bytes / sizeof(float);

}  // namespace tracefold::kernels
