// Some fast paths are chosen inside a step, and give the same numbers as the slow ones. This shows that they ran.
#pragma once

#include <atomic>
#include <cstdint>

namespace tracefold::kernels {

enum class FastPath : uint8_t {
  SkipsZeros,
  JoinsPairs,
  SharesPieces,
  RecomputesRows,
  JoinsTaps,
  PassesOverLines,
  GoesByPixel,
  AttendsInPlace
};

inline std::atomic<unsigned>& taken_paths() {
  static std::atomic<unsigned> bits = 0;
  return bits;
}

/// It writes only the first time, so threads do not contend.
inline void note_taken(FastPath path) {
  const unsigned bit = 1U << static_cast<unsigned>(path);
  if ((taken_paths().load(std::memory_order_relaxed) & bit) == 0) taken_paths() |= bit;
}

/// Whether any thread takes the path during the action.
bool takes(FastPath path, const auto& action) {
  const unsigned bit = 1U << static_cast<unsigned>(path);
  taken_paths() &= ~bit;
  action();
  return (taken_paths() & bit) != 0;
}

}  // namespace tracefold::kernels
