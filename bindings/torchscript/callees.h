// The operations that TorchScript has and ATen's dispatcher lacks.
#pragma once

#include <tracefold/core/aten/callee.h>

#include <torch/csrc/jit/ir/ir.h>

namespace tracefold {

/// How a node without a usable schema is made again: by cloning it.
struct NodePrototype {
  std::shared_ptr<torch::jit::Graph> owner;
  torch::jit::Node* node;
};

/// What the node calls.
std::shared_ptr<const Callee> callee_of(torch::jit::Node& node);

}  // namespace tracefold
