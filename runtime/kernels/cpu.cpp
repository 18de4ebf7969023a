#define TRACEFOLD_WITH_VNNI
#include <tracefold/runtime/kernels/cpu.h>

#include <tracefold/runtime/kernels/targets.h>

#include <chrono>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/cpu.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/bytes-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

const Cpu& cpu_for() {
  static const Cpu model = [] {
    Cpu found{HWY_TARGET, hwy::TargetName(HWY_TARGET), kLanes, kPanelWidth, kSumsExactly, false, false};
#if HWY_ARCH_X86
    __builtin_cpu_init();
    // Zen 4 runs AVX-512 on units of 256 bits.
    found.splits_vectors = HWY_TARGET <= HWY_AVX3 && __builtin_cpu_is("amdfam19h") != 0;
    found.needs_prefetches = __builtin_cpu_is("amd") != 0;
#endif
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
