#pragma once

#include <tracefold/core/ir/precision.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tracefold {

inline constexpr int kConfigVersion = 1;

enum class Target : std::uint8_t {
  Cpu,       ///< The module calls tracefold's runtime, and needs libtracefold.
  Portable,  ///< Plain TorchScript, for any LibTorch and any device.
};

/// How linear layers and embedding tables are stored.
enum class WeightFormat : std::uint8_t { Bf16, Int8, Int4 };

/// The format that a config calls `bf16`, `int8` or `int4`, in any letter case.
std::optional<WeightFormat> find_weight_format(std::string_view name);

using OptionValue = std::variant<bool, int64_t, double, std::string>;

/// A pass to run, `"default"` for the default pipeline, or a group that repeats.
struct PassEntry {
  PassEntry() = default;
  PassEntry(std::string pass_name) : name(std::move(pass_name)) {}
  PassEntry(const char* pass_name) : name(pass_name) {}

  std::string name;
  bool strict = false;            ///< Fail if an op that the pass exists to remove remains.
  std::vector<std::string> keep;  ///< Module paths that this pass leaves alone.
  std::map<std::string, OptionValue> options;
  std::vector<PassEntry> repeat;  ///< In place of a name: passes that repeat until none changes the graph.
};

/// Settings of the cpu target. They are saved with the module.
struct RuntimeConfig {
  bool winograd = true;     ///< Allow Winograd's convolution, which is faster and rounds a little more.
  int64_t max_plans = 128;  ///< How many input shapes keep their plan.
  int64_t max_arena_bytes = int64_t{1} << 30U;  ///< How much working memory is kept between calls.
};

struct Config {
  Target target = Target::Cpu;
  Precision precision = Precision::Fp32;
  std::vector<PassEntry> passes = {"default"};
  std::vector<std::string> disable;
  std::vector<std::string> keep;  ///< Module paths, as globs, that no pass may rewrite or fuse.
  double tolerance = 1e-3;        ///< The largest difference allowed, over the output's largest magnitude.
  /// The budget. With a `precision` or `weights`, layers return to float32 until it is met.
  std::optional<double> min_sqnr;       ///< Signal over noise, in decibels.
  std::optional<double> min_agreement;  ///< The share of rows whose largest element stays the same one.
  RuntimeConfig runtime;
  std::optional<WeightFormat> weights;  ///< Nothing leaves them as the model has them.

  /// Both throw an Error that names what is wrong. Load plug-ins first, so that their passes are known.
  static Config from_file(const std::filesystem::path& path);
  static Config from_json(std::string_view text);
  std::string to_json() const;
};

/// The JSON Schema of a config file, for the passes that are registered now.
std::string config_schema();

}  // namespace tracefold
