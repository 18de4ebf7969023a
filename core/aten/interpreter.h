#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/graph.h>

#include <unordered_map>

namespace tracefold {

/// Runs a graph op by op on ATen. It defines what a graph means. Any number of threads may call one interpreter,
/// unless the graph writes to its attributes.
class Interpreter {
 public:
  /// Sees the results of each ATen call, which has the origin of the expression that it spells.
  using Observer = std::function<void(const Expr& call, const Stack& results)>;

  explicit Interpreter(const Graph& graph);

  Stack run(Stack inputs, const Observer& observer = {}) const;

 private:
  class Frame;

  Graph graph_;
  std::unordered_map<const Expr*, Values> last_reads_;
};

/// The results of one expression, given the values of its operands that are not constants, each once and in order.
Stack evaluate(Expr& expr, Stack inputs = {});

}  // namespace tracefold
