// A row of a packed table. Its units may lie a panel's width apart, so the time goes to fetching them, and there
// is nothing here for an instruction set to improve.
#include <tracefold/runtime/kernels/matrix/compressed.h>

#include <hwy/base.h>

#include <bit>
#include <cstring>

namespace tracefold::kernels {
namespace {

using Units = std::array<uint16_t, kGroup>;

float from_bf16(uint16_t unit) { return std::bit_cast<float>(uint32_t{unit} << 16U); }

// An integer times a scale has at most 16 bits, so only adding the offset rounds.
std::array<float, kGroup> widen_group(Format format, const Units& units) {
  std::array<float, kGroup> floats;
  switch (format) {
    case Format::Bf16:
      std::ranges::transform(units, floats.begin(), from_bf16);
      break;
    case Format::F16:
      for (int64_t i = 0; i < kGroup; ++i)
        floats[i] = hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(units[i]));
      break;
    case Format::I8InGroups: {
      const auto* bytes = reinterpret_cast<const int8_t*>(&units[1]);
      for (int64_t i = 0; i < kGroup; ++i) floats[i] = static_cast<float>(bytes[i]) * from_bf16(units[0]);
      break;
    }
    default: {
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

void decompress(Format format, Rows<const std::byte> units, float scale, std::span<float> out) {
  if (format == Format::F32) {
    for (int64_t i = 0; i < std::ssize(out); ++i) std::memcpy(&out[i], units[i], sizeof(float));
    return;
  }
  Units group{};
  for (int64_t first = 0; first < std::ssize(out); first += kGroup, units = units.from(units_of_group(format))) {
    for (int64_t i = 0; i < units_of_group(format); ++i) std::memcpy(&group[i], units[i], sizeof(uint16_t));
    std::array<float, kGroup> floats = widen_group(format, group);
    for (float& element : floats) element *= scale;
    std::copy_n(floats.begin(), std::min(kGroup, std::ssize(out) - first), &out[first]);
  }
}

}  // namespace tracefold::kernels
