#pragma once

#include <tracefold/core/ir/graph.h>

#include <ATen/core/function_schema.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace torch::jit {
struct CompilationUnit;
}

namespace tracefold {

struct Method {
  c10::FunctionSchema schema;  ///< Its first argument, `self`, is not an input of the graph.
  Graph graph;
};

/// A whole module in the IR.
struct Model {
  std::string class_name = "Module";
  std::vector<Method> methods;
  /// The root's attributes other than tensors and modules, such as class labels, which a server may read.
  std::vector<std::pair<std::string, c10::IValue>> metadata;
  /// Set if the graphs use TorchScript classes, whose code it owns.
  std::shared_ptr<torch::jit::CompilationUnit> classes;
};

}  // namespace tracefold
