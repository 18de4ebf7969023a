#pragma once

#include <tracefold/core/pass/pass.h>
#include <tracefold/core/support/version.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tracefold {

/// The parts of the default pipeline, in order. The passes of Simplify repeat until none changes the graph.
/// Those of Quantize run when the precision is int8, listed or not.
enum class Stage : std::uint8_t { Prepare, Simplify, Quantize, Fuse };

enum class Numerics : std::uint8_t {
  Exact,     ///< The same bits.
  Rounding,  ///< The same mathematics. Declined where rounding would reach a floor, a cast or a comparison.
  Lossy,     ///< Runs only when asked for.
};

struct OptionInfo {
  std::string name;   ///< In lower case.
  OptionValue value;  ///< The default, which also fixes the type.
  std::string help;
};

/// What a pass declares. Only the summary is needed.
struct PassInfo {
  std::string summary;
  std::string example;  ///< `before  =>  after`
  Stage stage = Stage::Simplify;
  Numerics numerics = Numerics::Rounding;
  std::vector<std::string> required;  ///< Run before it, listed or not, unless the graph is as they left it.
  std::vector<std::string> after;     ///< Order only, among the passes that run anyway.
  std::vector<std::string> before;
  bool run_once = false;  ///< One sweep each time that it is scheduled, rather than sweeps to a fixed point.
  bool enabled = true;    ///< Whether the default pipeline has it.
  std::function<bool(const Graph&, const Config&)> condition;  ///< Skips the pass when false.
  std::function<bool(const Expr&)> removes;  ///< The ops that it exists to remove. Each one left gets a reason.
  std::vector<OptionInfo> options;

  // Set by registration.
  std::string name;
  std::function<std::unique_ptr<Pass>()> create;
};

/// A second pass of one name, or one from a plug-in that was built for another release, is reported when a pipeline
/// is next scheduled, since registration runs before `main`.
void register_pass(const PassInfo& info, std::string_view built_for = kVersion);

/// By stage, then by name.
std::vector<const PassInfo*> registered_passes();
/// Ignores letter case. Throws an Error that suggests the nearest name.
const PassInfo& find_pass(std::string_view name);

template <class PassClass>
bool register_pass(const char* name, PassInfo info) {
  info.name = name;
  info.create = [] { return std::make_unique<PassClass>(); };
  register_pass(info);
  return true;
}

}  // namespace tracefold

/// Registers a pass under its class's name when its library is loaded. The second argument is a PassInfo.
#define TRACEFOLD_REGISTER_PASS(PassClass, ...)          \
  [[maybe_unused]] const bool k##PassClass##Registered = \
      ::tracefold::register_pass<PassClass>(#PassClass, __VA_ARGS__)
