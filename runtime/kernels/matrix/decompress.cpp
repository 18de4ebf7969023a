// A row of a narrow table. Its units may lie a panel's width apart, so the time goes to fetching them, and there
// is nothing here for an instruction set to improve.
#include <tracefold/runtime/kernels/matrix/compressed.h>

#include <hwy/base.h>

#include <bit>

namespace tracefold::kernels {
namespace {

using Units = std::array<uint16_t, kGroup>;

float from_bf16(uint16_t unit) { return std::bit_cast<float>(uint32_t{unit} << 16U); }

// An integer times a scale has at most 16 bits, so only adding the offset rounds.
std::array<float, kGroup> widen_group(NarrowFormat format, const Units& units) {
  std::array<float, kGroup> floats;
  switch (format) {
    case NarrowFormat::Bf16:
      std::ranges::transform(units, floats.begin(), from_bf16);
      break;
    case NarrowFormat::F16:
      for (int64_t i = 0; i < kGroup; ++i)
        floats[i] = hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(units[i]));
      break;
    case NarrowFormat::Int8: {
      const auto* bytes = reinterpret_cast<const int8_t*>(&units[1]);
      for (int64_t i = 0; i < kGroup; ++i) floats[i] = static_cast<float>(bytes[i]) * from_bf16(units[0]);
      break;
    }
    case NarrowFormat::Int4: {
      const auto* bytes = reinterpret_cast<const uint8_t*>(&units[2]);
      for (int64_t i = 0; i < kGroup / 2; ++i) {
        floats[i] = static_cast<float>(bytes[i] & 15U);
        floats[i + (kGroup / 2)] = static_cast<float>(bytes[i] >> 4U);
      }
      for (float& element : floats) element = (element * from_bf16(units[0])) + from_bf16(units[1]);
    }
  }
  return floats;
}

}  // namespace

void widen_row(const NarrowMatrix& weight, int64_t output, float* out) {
  const uint16_t* next = weight.units + weight.start_of(output);
  const float scale = weight.scales != nullptr ? weight.scales[output] : 1;
  Units units{};
  for (int64_t first = 0; first < weight.inputs; first += kGroup) {
    for (int64_t i = 0; i < units_of_group(weight.format); ++i, next += weight.width) units[i] = *next;
    std::array<float, kGroup> floats = widen_group(weight.format, units);
    for (float& element : floats) element *= scale;
    std::copy_n(floats.begin(), std::min(kGroup, weight.inputs - first), out + first);
  }
}

}  // namespace tracefold::kernels
