#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <unordered_map>
#include <unordered_set>

namespace tracefold {

/// Copies values, modules included. What shared memory before, across all calls, shares it afterwards. Objects of
/// C++ classes are not copied.
class DeepCopier {
 public:
  /// It returns the tensors that lie in these storages as they are.
  explicit DeepCopier(std::unordered_set<const void*> shared = {}) : shared_(std::move(shared)) {}

  c10::IValue operator()(const c10::IValue& value);

 private:
  at::Tensor copy_tensor(const at::Tensor& tensor);
  c10::IValue copy_container(const c10::IValue& value);

  std::unordered_set<const void*> shared_;
  std::unordered_map<const void*, c10::IValue> copies_;
  std::unordered_map<const void*, c10::Storage> storages_;
};

}  // namespace tracefold
