#pragma once

#include <tracefold/driver/subject.h>

#include <torch/csrc/jit/api/module.h>

#include <unordered_set>

namespace tracefold {

/// A TorchScript module, as the driver sees it.
class ScriptSubject final : public Subject {
 public:
  /// An original defines what is right, so its executor is kept from rewriting it.
  enum class Role : std::uint8_t { Original, Result };

  explicit ScriptSubject(torch::jit::Module module, Role role = Role::Result)
      : module_(std::move(module)), role_(role) {}

  const torch::jit::Module& module() const { return module_; }

  Callable instance() const override;
  std::vector<Callable> other_instances() const override;
  Callable changed_instance(const TensorChange& change) const override;
  std::string running_origin() const override;
  bool can_import() const override;
  Model import(const std::vector<Example>& examples) const override;
  c10::IValue attribute(const std::string& name) const override;
  std::vector<at::Tensor> own_tensors() const override;

 private:
  Callable callable(const torch::jit::Module& copy) const;
  Callable instance_of(const torch::jit::Module& twin) const;

  torch::jit::Module module_;
  Role role_;
  mutable std::optional<std::unordered_set<const void*>> unchanging_;
};

}  // namespace tracefold
