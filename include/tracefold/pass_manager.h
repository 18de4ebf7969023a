#pragma once

#include <tracefold/run_options.h>

#include <torch/csrc/jit/api/module.h>

#include <string>
#include <vector>

namespace tracefold {

struct Model;

/// Optimizes modules. Any number of threads may use one.
class PassManager {
 public:
  /// Throws an Error if the config's passes cannot be scheduled.
  explicit PassManager(Config config = {});

  /// A new module with the same methods, which shares no memory with `module`.
  torch::jit::Module run(const torch::jit::Module& module, const RunOptions& options = {}) const;

  /// The same for a model from a front end. It is verified against the reference, or else against its own run on
  /// ATen.
  torch::jit::Module run(const Model& model, const RunOptions& options = {}, const Reference& reference = {}) const;

  /// The same without TorchScript, and so without a file. The result reads in place the tensors that it need not
  /// pack. Any number of threads may call it, unless the model has state.
  Callable compile(const Model& model, const RunOptions& options = {}, const Reference& reference = {}) const;

  /// The passes that `run` will run, rules among them, in order.
  std::vector<std::string> pass_names() const;

 private:
  Config config_;
};

}  // namespace tracefold
