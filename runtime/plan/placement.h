#pragma once

#include <tracefold/core/ir/graph.h>

#include <unordered_map>

namespace tracefold::runtime {

/// Where a value should be computed, so that a concat along the channels need not copy it.
struct Placement {
  const Value* home;  ///< The result of the widest concat that holds it.
  int64_t first_channel;
};

/// No two values get the same channels of a home, unless one is a concat that holds the other.
std::unordered_map<const Value*, Placement> find_placements(const Graph& graph);

}  // namespace tracefold::runtime
