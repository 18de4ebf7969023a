// What every front end makes, and what the driver works on.
#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/report.h>

#include <ATen/core/function_schema.h>

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace tracefold {

/// The op that calls a compiled part of a cpu model. Its operands are the program and its inputs.
inline constexpr std::string_view kRunProgram = "tracefold::run";

struct Method {
  c10::FunctionSchema schema;  ///< Its first argument, `self`, is not an input of the graph.
  Graph graph;

  /// With the schema that follows from the graph, whose inputs have names, and which returns one value. The
  /// defaults are those of the last arguments.
  static Method forward(Graph graph, const Stack& defaults = {});
  /// The call, with the defaults of the arguments that it leaves out.
  Stack completed(Stack call) const;
};

/// A whole module in the IR. Its constants may lie in the memory of whatever it was made from.
struct Model {
  std::string class_name = "Module";
  std::vector<Method> methods;
  /// The root's attributes other than tensors and modules, such as class labels, which a server may read.
  std::vector<std::pair<std::string, c10::IValue>> metadata;
  /// By method, the arguments that it was recorded with. Only the shapes and dtypes of their tensors count.
  std::map<std::string, Stack> samples;
  /// What its recording assumed, and a call may break.
  std::vector<Remark> guards;
  /// If the graphs use a front end's classes, what owns their code.
  std::shared_ptr<void> classes;

  static Model of(Method forward);
  /// Null if it has none.
  const Method* forward() const;
  /// The tensors are shared.
  Model clone() const;
};

/// Each once, in the order of their first use.
Values constant_tensors(const Graph& graph);

/// Notes in `forward`'s inputs what all examples agree on, unless they have facts of their own.
void learn_from_examples(Graph& forward, const std::vector<Stack>& examples);

/// Makes a front end's model ready for passes. The examples are calls of `forward`.
void prepare_for_passes(Model& model, const std::vector<Stack>& examples);

}  // namespace tracefold
