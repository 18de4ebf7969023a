#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace tracefold {

/// How layers and attention multiply. Tf32 and Bf16 are floors: a CPU uses its fastest arithmetic that is at least
/// as accurate.
enum class Precision : std::uint8_t { Fp32, Int8, Tf32, Bf16 };

inline constexpr std::array<std::string_view, 4> kPrecisionNames{"fp32", "int8", "tf32", "bf16"};

constexpr std::string_view name_of(Precision precision) {
  return kPrecisionNames.at(static_cast<size_t>(precision));
}
/// In any letter case.
std::optional<Precision> find_precision(std::string_view name);

/// Whether products may round their operands to 16 bits, while all values stay float32.
constexpr bool is_reduced(Precision precision) {
  return precision == Precision::Tf32 || precision == Precision::Bf16;
}

}  // namespace tracefold
