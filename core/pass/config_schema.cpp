#include <tracefold/core/pass/config.h>
#include <tracefold/core/pass/schedule.h>

#include <nlohmann/json.hpp>

#include <array>

namespace tracefold {
namespace {

using Json = nlohmann::ordered_json;

Json list_of(const Json& items) { return {{"type", "array"}, {"items", items}}; }

Json object_with(const Json& properties, const Json& required) {
  return {{"type", "object"}, {"properties", properties}, {"required", required}, {"additionalProperties", false}};
}

Json entry_schema(const PassInfo& pass) {
  constexpr std::array kOptionTypes{"boolean", "integer", "number", "string"};
  Json properties = {{"name", {{"const", pass.name}}}, {"keep", {{"$ref", "#/$defs/globs"}}}};
  const bool is_rule = pass.name == kRulePass;
  if (is_rule) properties["name"] = {{"type", "string"}};
  if (pass.removes) properties["strict"] = {{"type", "boolean"}};
  for (const OptionInfo& option : pass.options) {
    Json& property =
        properties[option.name] = {{"type", kOptionTypes.at(option.value.index())}, {"description", option.help}};
    std::visit([&](const auto& value) { property["default"] = value; }, option.value);
  }
  return object_with(properties, is_rule ? Json{"name", "pattern", "replacement"} : Json{"name"});
}

}  // namespace

std::string config_schema() {
  const Json passes = {{"$ref", "#/$defs/passes"}};
  Json names = Json::array();
  Json entries = {
      {{"const", "default"}}, {{"$ref", "#/$defs/name"}}, object_with({{"repeat", passes}}, {"repeat"})};
  for (const PassInfo* pass : registered_passes()) {
    names.push_back(pass->name);
    entries.push_back(entry_schema(*pass));
  }
  const Config defaults;
  Json schema = {{"$schema", "https://json-schema.org/draft/2020-12/schema"}, {"title", "tracefold config"}};
  schema.update(object_with(
      {{"$schema", {{"type", "string"}}},
       {"version", {{"const", kConfigVersion}}},
       {"target", {{"enum", {"cpu", "portable"}}}},
       {"precision", {{"enum", {"fp32", "tf32", "bf16", "int8"}}}},
       {"weights", {{"enum", {"bf16", "int8", "int4", nullptr}}}},
       {"passes", passes},
       {"disable", list_of({{"$ref", "#/$defs/name"}})},
       {"keep", {{"$ref", "#/$defs/globs"}}},
       {"tolerance", {{"type", "number"}, {"minimum", 0}, {"default", defaults.tolerance}}},
       {"min_sqnr", {{"type", {"number", "null"}}, {"minimum", 0}}},
       {"min_agreement", {{"type", {"number", "null"}}, {"minimum", 0}, {"maximum", 1}}},
       {"winograd", {{"type", "boolean"}, {"default", defaults.runtime.winograd}}},
       {"max_plans", {{"type", "integer"}, {"minimum", 1}, {"default", defaults.runtime.max_plans}}},
       {"max_arena_bytes", {{"type", "integer"}, {"minimum", 0}, {"default", defaults.runtime.max_arena_bytes}}},
       {"max_onednn_kernels", {{"deprecated", true}}}},
      Json::array()));
  schema["$defs"] = {{"globs", list_of({{"type", "string"}})},
                     {"name", {{"enum", names}}},
                     {"passes", list_of({{"anyOf", entries}})}};
  return schema.dump(2) + "\n";
}

}  // namespace tracefold
