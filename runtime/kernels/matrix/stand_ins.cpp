#include <tracefold/runtime/kernels/matrix/stand_ins.h>

#include <cmath>
#include <cstdlib>
#include <numeric>

namespace tracefold::kernels {
namespace {

std::string& preferred() {
  static std::string name = [] {
    const char* given = std::getenv("TRACEFOLD_KERNEL");  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
    return std::string(given != nullptr ? given : "");
  }();
  return name;
}

PanelLayout rounded_layout(const MicroKernel& kernel, const PanelLayout& floats) {
  return {floats.columns,         kernel.preparation->units(floats.units),
          kernel.unit_bytes,      kernel.panel_width,
          kernel.last_width_step, floats.bundle};
}

int64_t floats_of_gains(const PanelLayout& floats) {
  return 2 * (round_up(floats.units, kLineFloats) + kLineFloats);
}

int64_t units_for(const MicroKernel& kernel, int64_t depth) {
  if (kernel.preparation != nullptr) return kernel.preparation->units(depth);
  return ceil_div(depth, kernel.depth_of_lane);
}

// A plain kernel skips the taps in the padding, and one with scales skips the blocks that lie wholly there.
double share_of_terms(const MicroKernel& kernel, const ProductSizes& sizes) {
  if (kernel.preparation == nullptr) return 1 - sizes.padding;
  if (kernel.depth_of_scale == 0) return 1;
  const int64_t tap = sizes.depth / sizes.taps;
  const int64_t skipped = tap - kernel.depth_of_scale + std::gcd(kernel.depth_of_scale, tap);
  return skipped > 0 ? 1 - (sizes.padding * static_cast<double>(skipped) / static_cast<double>(tap)) : 1;
}

// Each result costs a few steps more as it is finished, and for each of its scales.
double cycles_to_multiply(const MicroKernel& kernel, double rate, const ProductSizes& sizes) {
  constexpr int64_t kCyclesToFinish = 2;
  const int64_t scales = kernel.depth_of_scale > 0 ? ceil_div(sizes.depth, kernel.depth_of_scale) : 0;
  const auto columns = static_cast<double>(round_up(sizes.columns, kernel.last_width_step));
  const double depth =
      static_cast<double>(round_up(sizes.depth, kernel.depth_step)) * share_of_terms(kernel, sizes);
  return (static_cast<double>(round_up(sizes.rows, kernel.row_step)) * columns * depth / (2 * rate)) +
         (static_cast<double>(sizes.rows * (kCyclesToFinish + scales)) * columns / static_cast<double>(lanes()));
}

double cycles_to_prepare(const MicroKernel& kernel, const ProductSizes& sizes) {
  constexpr double kCyclesToJoinTap = 6;
  const Preparation& preparation = *kernel.preparation;
  const int64_t vectors =
      sizes.taps * ceil_div(sizes.depth / sizes.taps * Encoding{kernel.input}.element_bytes(), 4 * lanes());
  return static_cast<double>(sizes.rows) *
         (preparation.cycles_of_row + (preparation.cycles_of_vector * static_cast<double>(vectors)) +
          (kCyclesToJoinTap * static_cast<double>(sizes.taps - 1)));
}

}  // namespace

int64_t StandIn::bytes(const MicroKernel& kernel, const PanelLayout& float_layout) {
  return round_up(rounded_layout(kernel, float_layout).bytes(), kCacheLine) +
         (float_layout.columns / float_layout.bundle * floats_of_gains(float_layout) * int64_t{sizeof(float)});
}

StandIn StandIn::round(const MicroKernel& kernel, const PanelLayout& float_layout, const std::byte* floats,
                       std::byte* memory) {
  const PanelLayout layout = rounded_layout(kernel, float_layout);
  const Rows<float> gains{reinterpret_cast<float*>(memory + round_up(layout.bytes(), kCacheLine)),
                          floats_of_gains(float_layout)};
  for (int64_t first = 0; first < layout.columns; first += layout.bundle) {
    WeightToRound group{float_layout, floats + float_layout.offset_of(first), layout,
                        memory + layout.offset_of(first), gains[first / layout.bundle]};
    group.float_layout.columns = group.layout.columns = layout.bundle;
    if (!kernel.preparation->round_weight(group)) return {.is_refused = true};
  }
  return {&kernel, layout, memory, gains};
}

int64_t StandIn::scratch_floats(int64_t rows) const {
  return round_up(rows, kernel->row_step) * kernel->preparation->row_floats(layout.units);
}

void StandIn::prepare(const RowBlock& rows, int64_t group, float* scratch, bool* is_unfit) const {
  kernel->preparation->prepare_rows({rows, layout.units, gains.from(group).data, may_be_peaked, scratch, is_unfit});
}

void StandIn::multiply(const RowBlock& rows, Range columns, const Output& out, float* scratch,
                       std::span<const float> upcoming) const {
  kernel->multiply(
      {rows, {panels + layout.offset_of(columns.begin), layout.units, columns.size()}, out, scratch, upcoming});
}

double noise_of(const MicroKernel& kernel, int64_t depth) {
  if (depth >= kernel.depth_of_scale) return kernel.noise;
  return kernel.noise * std::sqrt(static_cast<double>(depth) / static_cast<double>(kernel.depth_of_scale));
}

// A small weight is likely to be in a cache still.
Cost Cost::of(const MicroKernel& plain, const ProductSizes& sizes) {
  constexpr double kBytesOfCycle = 6;
  const int64_t bytes = sizes.columns * units_for(plain, sizes.depth) * plain.unit_bytes;
  return {cycles_to_multiply(plain, plain.rate, sizes),
          bytes > kLevel2Bytes / 4 ? static_cast<double>(bytes) / kBytesOfCycle : 0};
}

Choice choose_stand_in(const MicroKernel& plain, const ProductSizes& sizes, const Cost& cost, double most_noise) {
  constexpr double kLeastGain = 1.1;
  Choice best{nullptr, cost.cycles()};
  for (const MicroKernel* kernel : micro_kernels()) {
    if (kernel->preparation == nullptr || kernel->input != plain.input || kernel->weight != plain.weight ||
        noise_of(*kernel, sizes.depth) > most_noise)
      continue;
    const double rate = rate_here(*kernel);
    if (rate == 0) continue;
    if (kernel->name == preferred()) return {kernel, cost.cycles() / 2};
    const double work = cycles_to_multiply(*kernel, rate, sizes) + cycles_to_prepare(*kernel, sizes);
    const Cost own{cost.arithmetic * work / cycles_to_multiply(plain, plain.rate, sizes),
                   cost.memory * static_cast<double>(units_for(*kernel, sizes.depth)) /
                       static_cast<double>(units_for(plain, sizes.depth))};
    // Of two that wait for memory, the one with less to do is better.
    const double cycles = (own.cycles() + (own.arithmetic / 100)) * kLeastGain;
    if (cycles < best.cycles) best = {kernel, cycles};
  }
  return best;
}

void prefer_stand_in(std::string name) { preferred() = std::move(name); }

}  // namespace tracefold::kernels
