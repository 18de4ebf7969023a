// The cache sizes that all blocking follows. They are the least that today's server cores have, and not those of
// the CPU at hand, so that a step is cut in the same way on any machine.
#pragma once

#include <cstdint>

namespace tracefold::runtime {

inline constexpr int64_t kLevel1Bytes = 32 << 10;
inline constexpr int64_t kLevel2Bytes = 512 << 10;
inline constexpr int64_t kLevel2Floats = kLevel2Bytes / sizeof(float);

}  // namespace tracefold::runtime
