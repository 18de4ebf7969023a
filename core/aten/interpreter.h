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

  /// By its path, what each attribute holds that a run has read or assigned.
  using State = std::unordered_map<std::string, c10::IValue>;

  explicit Interpreter(const Graph& graph);

  /// Without a `state` to go on from, the attributes have their first values.
  Stack run(Stack inputs, const Observer& observer = {}, State* state = nullptr) const;

  /// The ATen call that an interpreter is making on this thread, or null.
  static const Expr* running();

 private:
  class Frame;

  Graph graph_;
  std::unordered_map<const Expr*, Values> last_reads_;
};

/// The results of one expression, given the values of its operands that are not constants, each once and in order.
Stack evaluate(Expr& expr, Stack inputs = {});

}  // namespace tracefold
