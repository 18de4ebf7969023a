#pragma once

#include <tracefold/core/pass/config.h>
#include <tracefold/core/pass/registry.h>

#include <vector>

namespace tracefold {

/// The pass of which each rule in a config is a copy, under the rule's name.
inline constexpr std::string_view kRulePass = "Rule";
/// The pass that runs, listed or not, if the config has `weights`.
inline constexpr std::string_view kWeightsPass = "CompressWeights";
/// The same for a `precision` of tf32 or bf16.
inline constexpr std::string_view kPrecisionPass = "ReducePrecision";

/// A pass with the user's settings.
struct ScheduledPass {
  const PassInfo* info;
  bool strict = false;
  std::vector<std::string> keep;
  Options options;
  int group = 0;                         ///< Neighbours with the same number, other than 0, repeat together.
  std::shared_ptr<const PassInfo> rule;  ///< Owns `info` if the config, not the registry, defines the pass.
};

/// The config's passes, with those that they require, in an order that honours every declaration and is otherwise
/// the listed one. Throws an Error for an unknown name or option, a cycle, or a required pass that is disabled.
std::vector<ScheduledPass> schedule(const Config& config);

}  // namespace tracefold
