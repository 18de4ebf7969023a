#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/cpu.h>

#include <tracefold/runtime/kernels/targets.h>

#if HWY_ARCH_X86
#include <cpuid.h>
#elif HWY_ARCH_ARM_A64
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include <bitset>
#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/cpu.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86
// The registers eax, ebx, ecx and edx, for a page of the extended features.
std::array<std::bitset<32>, 4> extended_features(unsigned page) {
  std::array<unsigned, 4> words{};
  __get_cpuid_count(7, page, words.data(), &words[1], &words[2], &words[3]);
  return {words[0], words[1], words[2], words[3]};
}

void find_features(Cpu& found) {
  constexpr bool kIsWide = HWY_TARGET <= HWY_AVX3;
  __builtin_cpu_init();
  // Zen 4 runs AVX-512 on units of 256 bits.
  found.splits_vectors = kIsWide && __builtin_cpu_is("amdfam19h");
  found.needs_prefetches = __builtin_cpu_is("amd");
  const auto [eax, ebx, ecx, edx] = extended_features(0);
  found.has_vnni = kIsWide ? ecx[11] : HWY_TARGET == HWY_AVX2 && extended_features(1)[0][4];
  // Two ports take all of AVX-512's arithmetic. The others have one for integer products, and two for floats.
  found.multiplies_pairs_slowly =
      kIsWide || __builtin_cpu_is("amdfam17h") || __builtin_cpu_is("haswell") || __builtin_cpu_is("broadwell");
  found.has_amx = edx[22] && edx[24] && edx[25];
}
#elif HWY_ARCH_ARM_A64
void find_features(Cpu& found) {
  found.has_sdot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  found.has_usmmla = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  found.has_bfmmla = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
}
#else
void find_features(Cpu& /*found*/) {}
#endif

const Cpu& cpu_for() {
  static const Cpu model = [] {
    Cpu found{HWY_TARGET, hwy::TargetName(HWY_TARGET), kLanes, kPanelWidth, kSumsExactly};
    find_features(found);
    return found;
  }();
  return model;
}

// The best of several short bursts of independent multiply-adds.
double measure_peak_for() {
  constexpr int kChains = 12;
  constexpr int kSteps = 200'000;
  constexpr int kBursts = 30;
  double best = 0;
  for (int burst = 0; burst < kBursts; ++burst) {
    Vec sums[kChains];
    TRACEFOLD_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = splat(static_cast<float>(i + burst));
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < kSteps; ++step) {
      TRACEFOLD_UNROLL for (Vec& sum : sums) sum = hn::MulAdd(sum, splat(0.5F), splat(3));
    }
    Vec total = splat(0);
    TRACEFOLD_UNROLL for (const Vec& sum : sums) total = hn::Add(total, sum);
    [[maybe_unused]] const volatile float kept = hn::GetLane(total);
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kLanes * kChains * kSteps / time.count());
  }
  return best;
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(cpu_for);
HWY_EXPORT(measure_peak_for);

const Cpu& cpu() { return HWY_DYNAMIC_DISPATCH(cpu_for)(); }

double measure_peak_gflops() { return HWY_DYNAMIC_DISPATCH(measure_peak_for)(); }

}  // namespace tracefold::kernels
#endif
