#include <tracefold/core/ops/op_table.h>

#include <tracefold/core/ops/families/families.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace tracefold {
namespace {

// Passes look ops up while they register, before main, when families that registered themselves might be missing.
constexpr std::array kFamilies{
    rules::structure_ops, rules::convolution_ops, rules::matrix_product_ops, rules::attention_ops,
    rules::norm_ops,      rules::arithmetic_ops,  rules::math_function_ops,  rules::activation_ops,
    rules::pool_ops,      rules::reduction_ops,   rules::reshape_ops,        rules::reordering_ops,
    rules::slicing_ops,   rules::joining_ops,     rules::copy_ops,           rules::quantization_ops,
    rules::call_ops,
};

std::vector<OpDefinition> collect_definitions() {
  std::vector<OpDefinition> definitions;
  for (const auto family : kFamilies) std::ranges::move(family(), std::back_inserter(definitions));
  std::ranges::sort(definitions, {}, [](const OpDefinition& definition) { return definition.info.op; });
  return definitions;
}

}  // namespace

std::span<const OpDefinition> op_definitions() {
  static const std::vector<OpDefinition> definitions = collect_definitions();
  return definitions;
}

const OpDefinition& definition_of(Op op) { return op_definitions()[static_cast<size_t>(op)]; }

Op op_of_call(const std::string& qualified_name) {
  static const auto table = [] {
    std::unordered_map<std::string, Op> ops;
    for (const OpDefinition& definition : op_definitions()) {
      for (const std::string& name : qualified_names(definition.calls)) ops[name] = definition.info.op;
    }
    return ops;
  }();
  const auto found = table.find(qualified_name);
  return found != table.end() ? found->second : Op::Opaque;
}

std::span<const OpInfo> core_ops() {
  static const std::vector<OpInfo> table = [] {
    const auto rows = std::views::transform(op_definitions(), &OpDefinition::info);
    return std::vector<OpInfo>(rows.begin(), rows.end());
  }();
  return table;
}

}  // namespace tracefold
