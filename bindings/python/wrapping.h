#pragma once

#include <torch/csrc/jit/api/module.h>

#include <map>
#include <string>

namespace tracefold {

/// A module with the attributes of `inner`, none of them copied. `source` is the TorchScript of its `forward`,
/// which calls that of `inner` once, as `self.inner(...)`. Module paths stay those of `inner`.
torch::jit::Module wrap_forward(const torch::jit::Module& inner, const std::string& source);

/// Like `inner`, but its `forward` holds these tensors in place of the arguments with those numbers. They become
/// constants, not attributes, so optimizing the module copies none that the kernels can read as it is. They are
/// only borrowed: the caller keeps them alive during each use of the module, or of one made from it.
torch::jit::Module bind_arguments(const torch::jit::Module& inner, const std::map<size_t, at::Tensor>& tensors);

}  // namespace tracefold
