// Origins, to and from TorchScript's source ranges.
#pragma once

#include <tracefold/core/ir/origin.h>

#include <torch/csrc/jit/ir/ir.h>

namespace tracefold {

/// The origin of a node of the module at `path`. A leaf module names its ops; another adds the op's name to its
/// path.
Origin origin_of(const torch::jit::Node& node, const std::string& path, bool is_leaf);

/// Empty unless the range is from `range_of`.
Origin origin_in(const torch::jit::SourceRange& range);
/// A range that TorchScript shows in errors.
torch::jit::SourceRange range_of(const Origin& origin);

}  // namespace tracefold
