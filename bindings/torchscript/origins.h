// Origins, to and from TorchScript's source ranges.
#pragma once

#include <tracefold/core/ir/origin.h>

#include <torch/csrc/jit/ir/ir.h>

namespace tracefold {

/// The origin of a node of the module at `path`. A leaf module names its ops; another adds the op's name to its
/// path.
Origin origin_of(const torch::jit::Node& node, const std::string& path, bool is_leaf);

/// A range that TorchScript shows in errors, and from which `origin_of` recovers the origin.
torch::jit::SourceRange range_of(const Origin& origin);

}  // namespace tracefold
