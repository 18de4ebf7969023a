// TorchScript's executor, which rewrites a method again at its first calls.
#pragma once

#include <torch/csrc/jit/api/module.h>

namespace tracefold {

/// Makes the methods of a cpu module run as they are written, and does now what their first call would do under a
/// lock. Other modules keep the executor's own rewrites, such as its fusions on a GPU.
void prepare_executor(const torch::jit::Module& module);

/// The same module, with the same attributes, as `torch::jit::load` would give it: its executor has seen no call.
torch::jit::Module with_new_executor(const torch::jit::Module& module);

/// Follows a node with writes that change nothing to the tensors of each list that it writes. TorchScript takes
/// such a node to change the list alone, and would drop it, or move reads of the tensors across it.
void declare_writes_through_lists(torch::jit::Node& node);

}  // namespace tracefold
