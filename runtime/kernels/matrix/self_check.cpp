#include <tracefold/runtime/kernels/matrix/self_check.h>

#include <tracefold/runtime/kernels/matrix/stand_ins.h>

#include <cmath>
#include <random>

namespace tracefold::kernels {
namespace {

// Every kind of tile, and several slices of the depth.
constexpr int64_t kRows = 47;
constexpr int64_t kDepth = 1100;
constexpr int64_t kColumns = 72;

template <class T>
std::vector<T> random_numbers(int64_t count, double low, double high) {
  std::minstd_rand random(count);
  std::uniform_real_distribution<double> numbers(low, high);
  std::vector<T> all(count + kByteSlack);
  std::ranges::generate(all, [&] { return static_cast<T>(numbers(random)); });
  return all;
}

template <class Input, class Weight>
bool agrees(const MicroKernel& kernel) {
  constexpr bool kHasBytes = sizeof(Input) == 1;
  std::vector<Input> x = random_numbers<Input>(kRows * kDepth, kHasBytes ? 0 : -255, 255);
  const std::vector<Weight> weight = random_numbers<Weight>(kColumns * kDepth, -127, 127);
  const PanelLayout layout{kColumns, kDepth * int64_t{sizeof(Weight)} / 4, 4, panel_width(), lanes()};
  std::vector<std::byte> panels(layout.bytes());
  pack(layout, reinterpret_cast<const std::byte*>(weight.data()), panels.data());

  StandIn stand_in{&kernel, layout, panels.data()};
  std::vector<std::byte> rounded(kHasBytes ? 0 : StandIn::bytes(kernel, layout));
  if (!kHasBytes) stand_in = StandIn::round(kernel, layout, panels.data(), rounded.data());
  if (stand_in.kernel == nullptr) return false;

  std::vector<float> scratch(stand_in.scratch_floats(kRows));
  std::array<bool, kRows> is_unfit{};
  RowTable table;
  const RowBlock rows = rows_of({x.data(), kDepth, {kernel.input}}, kDepth, {0, kRows}, table);
  stand_in.prepare(rows, 0, scratch.data(), is_unfit.data());
  const std::vector<int32_t> offsets(kColumns + kByteSlack);
  const std::vector<float> ones(offsets.size(), 1);
  std::vector<float> out(kRows * kColumns);
  stand_in.multiply(
      rows, {0, kColumns},
      {.offsets = offsets.data(), .scales = ones.data(), .bias = ones.data(), .out = {out.data(), kColumns}},
      scratch.data());

  const double most = 1 + (6 * kernel.noise * std::sqrt(kDepth) * 255 * 127 / 3);
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    double sum = 1;
    for (int64_t k = 0; k < kDepth; ++k)
      sum += static_cast<double>(x[(i / kColumns * kDepth) + k]) * weight[(i % kColumns * kDepth) + k];
    if (!(std::abs(out[i] - sum) <= most)) return false;
  }
  return true;
}

}  // namespace

bool agrees_with_plain_loop(const MicroKernel& kernel) {
  return kernel.input == Format::U8 ? agrees<uint8_t, int8_t>(kernel) : agrees<float, float>(kernel);
}

}  // namespace tracefold::kernels
