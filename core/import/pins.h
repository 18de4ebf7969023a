// Marks what rewrites must leave alone because a program can observe more than its numbers.
#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>
#include <unordered_set>

namespace tracefold {

/// Pins the values whose shape changes in place. Runs before anything relies on facts.
void pin_shapeless(Graph& graph);

/// The memory of the constants and attributes that any method writes or hands out.
class ChangingMemory {
 public:
  explicit ChangingMemory(std::span<Graph* const> methods);
  bool holds(const Value& constant) const;

 private:
  std::unordered_set<const void*> storages_;
};

/// Marks as state the attributes that any method writes or hands out, and the constants likewise.
void find_state(std::span<Graph* const> methods);

void pin_written_and_shared(const Graph& graph);

/// Puts an Own between pinned memory and the pure expressions that first fill it, and before each other output.
/// Passes may then rewrite those expressions freely. All pins must have been set.
void insert_owners(Graph& graph);

/// After the passes: drops each Own whose operand is still memory of its own. The others will copy.
void release_owners(Graph& graph);

}  // namespace tracefold
