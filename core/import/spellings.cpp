#include <tracefold/core/import/spellings.h>

#include <tracefold/core/aten/properties.h>
#include <tracefold/core/ops/op_table.h>

#include <unordered_map>

namespace tracefold {
namespace {

std::unordered_map<std::string, Spelling> make_table() {
  std::unordered_map<std::string, Spelling> table;
  for (const OpDefinition& definition : op_definitions()) {
    for (const auto& [names, spelling] : definition.spellings) {
      for (const std::string& name : qualified_names(names)) table.emplace(name, spelling);
    }
  }
  for (const OpInfo& row : core_ops()) {
    if (row.aten.empty()) continue;
    table.try_emplace(std::string(row.aten),
                      [op = row.op](Call& call) { return call.make(op, call.expr().operands()); });
  }
  return table;
}

const std::unordered_map<std::string, Spelling>& table() {
  static const std::unordered_map<std::string, Spelling> by_name = make_table();
  return by_name;
}

}  // namespace

const Spelling* find_spelling(const std::string& qualified_name) {
  const auto found = table().find(qualified_name);
  return found != table().end() ? &found->second : nullptr;
}

std::vector<std::string> names_with_spellings() {
  const auto names = std::views::keys(table());
  return {names.begin(), names.end()};
}

}  // namespace tracefold
