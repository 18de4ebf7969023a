#include <tracefold/plugin.h>

#include "commands.h"
#include "output.h"

#include <fmt/ranges.h>

#include <array>

namespace tracefold::cli {
namespace {

std::string_view name_of(Stage stage) {
  return std::array{"prepare", "simplify", "quantize", "fuse"}.at(static_cast<size_t>(stage));
}
std::string_view name_of(Numerics numerics) {
  return std::array{"exact", "rounding", "lossy"}.at(static_cast<size_t>(numerics));
}

Json value_of(const OptionValue& value) {
  return std::visit([](const auto& typed) { return Json(typed); }, value);
}

// The default pipeline's passes in its order, then the others.
std::vector<const PassInfo*> all_passes() {
  std::vector<const PassInfo*> passes;
  for (const std::string& name :
       PassManager({.precision = Precision::Int8, .weights = WeightFormat::Int8}).pass_names())
    passes.push_back(&find_pass(name));
  for (const PassInfo* pass : registered_passes()) {
    if (std::ranges::count(passes, pass) == 0) passes.push_back(pass);
  }
  return passes;
}

Json to_json(const PassInfo& pass) {
  Json options = Json::array();
  for (const OptionInfo& option : pass.options)
    options.push_back({{"name", option.name}, {"default", value_of(option.value)}, {"help", option.help}});
  return {{"name", pass.name},
          {"summary", pass.summary},
          {"example", pass.example},
          {"stage", name_of(pass.stage)},
          {"numerics", name_of(pass.numerics)},
          {"required", pass.required},
          {"after", pass.after},
          {"before", pass.before},
          {"run_once", pass.run_once},
          {"enabled", pass.enabled},
          {"conditional", static_cast<bool>(pass.condition)},
          {"can_be_strict", static_cast<bool>(pass.removes)},
          {"options", options}};
}

void describe_pass(const PassInfo& pass, std::string_view heading) {
  fmt::print("{}{}\n\n{}.\n\n", heading, pass.name, pass.summary);
  if (!pass.example.empty()) fmt::print("    {}\n\n", pass.example);
  fmt::print("- Stage: {}. Numerics: {}.\n", name_of(pass.stage), name_of(pass.numerics));
  for (const auto& [label, names] :
       {std::pair{"Requires", &pass.required}, {"Runs after", &pass.after}, {"Runs before", &pass.before}}) {
    if (!names->empty()) fmt::print("- {} {}.\n", label, fmt::join(*names, ", "));
  }
  if (!pass.enabled) fmt::print("- Runs only when listed.\n");
  if (pass.run_once) fmt::print("- Makes one sweep each time that it is scheduled.\n");
  if (pass.condition) fmt::print("- Has a condition, and is skipped where it fails.\n");
  if (pass.removes) fmt::print("- Can be `strict`.\n");
  for (const OptionInfo& option : pass.options)
    fmt::print("- Option `{}` (default {}): {}.\n", option.name, value_of(option.value).dump(), option.help);
}

void print_reference() {
  fmt::print(
      "# Passes\n\n<!-- Made by `tracefold passes --markdown`. -->\n\n"
      "They are listed in the order of the default pipeline. Those of the simplify stage repeat until none changes "
      "the graph.\n"
      "An exact pass keeps every bit; a rounding pass keeps the mathematics. A layer is a linear, or a convolution "
      "of any kind.\n"
      "Those of the quantize stage run only for int8. Those with a condition run only for fp32 if they simplify, "
      "and only for\n"
      "the cpu target if they fuse; the others say when they run.\n");
  for (const PassInfo* pass : all_passes()) describe_pass(*pass, "\n## ");
}

}  // namespace

int passes(const Arguments& arguments) {
  if (arguments.schema) {
    fmt::print("{}", config_schema());
  } else if (arguments.markdown) {
    print_reference();
  } else if (!arguments.pass.empty()) {
    arguments.json ? print_json(to_json(find_pass(arguments.pass))) : describe_pass(find_pass(arguments.pass), "");
  } else {
    Json list = Json::array();
    Table table;
    for (const PassInfo* pass : all_passes()) {
      list.push_back(to_json(*pass));
      table.push_back({pass->name, pass->summary});
    }
    arguments.json ? print_json(list) : print_table(table, 2);
  }
  return kDone;
}

}  // namespace tracefold::cli
