#include <tracefold/runtime/saved_program.h>

#include <tracefold/core/support/error.h>

namespace tracefold::runtime {
namespace {

constexpr int64_t kFormatVersion = 1;

using Settings = c10::Dict<std::string, int64_t>;

RuntimeConfig read_settings(const Settings& settings) {
  const auto read = [&](const std::string& name, int64_t least) -> std::optional<int64_t> {
    if (!settings.contains(name)) return std::nullopt;
    if (settings.at(name) < least) fail("{} is {}", name, settings.at(name));
    return settings.at(name);
  };
  const RuntimeConfig defaults;
  return {read("winograd", 0) != 0, read("max_plans", 0).value_or(defaults.max_plans),
          read("max_arena_bytes", 0).value_or(defaults.max_arena_bytes), read("max_onednn_kernels", 0)};
}

}  // namespace

SavedProgram save_program(const Program& program) {
  const RuntimeConfig& config = program.config();
  const Settings settings;
  settings.insert("winograd", config.winograd ? 1 : 0);
  settings.insert("max_plans", config.max_plans);
  settings.insert("max_arena_bytes", config.max_arena_bytes);
  if (config.max_onednn_kernels) settings.insert("max_onednn_kernels", *config.max_onednn_kernels);
  GraphText printed = program.printed();
  return {kFormatVersion, std::move(printed.text), std::move(printed.tensors), settings};
}

std::unique_ptr<const Program> load_program(SavedProgram saved) {
  auto& [version, text, tensors, settings] = saved;
  if (version > kFormatVersion) {
    fail("the module has format version {}, and this tracefold reads up to {}; upgrade it", version,
         kFormatVersion);
  }
  try {
    for (at::Tensor& tensor : tensors) tensor = tensor.cpu();
    return std::make_unique<const Program>(parse(text, tensors), read_settings(settings));
  } catch (const std::exception& error) {
    fail("cannot read the module's compiled program: {}", cause_of(error));
  }
}

}  // namespace tracefold::runtime
