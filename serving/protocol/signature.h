#pragma once

#include <tracefold/service.h>

namespace tracefold::serving {

/// `forward`, as a function from named tensors to named tensors.
class Signature {
 public:
  /// It calls a copy of the module once: with these shapes, if there are any, or else with those of its example.
  Signature(const torch::jit::Module& module, const std::string& shapes);

  const std::vector<TensorInfo>& inputs() const { return inputs_; }
  /// Throws an Error with the reason if they are unknown.
  const std::vector<TensorInfo>& outputs() const;

  /// Throws an Error if a name is unknown, repeated or missing.
  Example arguments(const NamedTensors& given) const;

 private:
  void learn_from_example(const torch::jit::Module& module, const std::string& shapes);
  void learn_from_graph(const torch::jit::Module& module);

  std::vector<c10::Argument> parameters_;
  std::vector<TensorInfo> inputs_;
  std::vector<TensorInfo> outputs_;
  std::string why_outputs_are_unknown_;
};

/// A tensor is `output`; the parts of a tuple or a list are `output_0` and so on; those of a dict have its keys.
/// The names of nested parts are joined by dots. A None is left out.
NamedTensors named_outputs(const c10::IValue& result);

}  // namespace tracefold::serving
