#pragma once

#include <tracefold/core/ops/op_info.h>

#include <fmt/format.h>

#include <map>
#include <unordered_map>

namespace tracefold {

/// Names for the values of a graph's body that hold from run to run, such as "layer1.0.relu:relu#1" for the second
/// relu of that path.
inline std::unordered_map<const Value*, std::string> name_values(const Graph& graph) {
  std::unordered_map<const Value*, std::string> names;
  for (const Value* input : graph.inputs()) names[input] = fmt::format("input#{}", names.size());
  std::map<std::string, int> counts;
  for (const Expr* expr : graph.body().exprs()) {
    const std::string stem = fmt::format("{}:{}", expr->origin().path(), op_name(*expr));
    for (const Value* result : expr->results()) names[result] = fmt::format("{}#{}", stem, counts[stem]++);
  }
  return names;
}

}  // namespace tracefold
