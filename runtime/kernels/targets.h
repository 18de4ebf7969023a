// The instruction sets that the kernels are compiled for: AVX-512, AVX2, NEON, and the compiler's baseline.
// Each kernel file includes this before Highway. One that defines TRACEFOLD_WITH_VNNI also gets the sets with dot
// products of integers: AVX-512 with VNNI, and NEON as on Neoverse V1.
#pragma once

#include <hwy/detect_compiler_arch.h>

#if HWY_ARCH_X86 && defined(TRACEFOLD_WITH_VNNI)
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#elif HWY_ARCH_X86
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)
#elif defined(TRACEFOLD_WITH_VNNI)
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_RVV)
#else
#define HWY_DISABLED_TARGETS (HWY_ALL_SVE | HWY_NEON_BF16 | HWY_RVV)
#endif
