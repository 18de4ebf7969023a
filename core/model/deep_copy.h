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
  friend std::vector<c10::IValue> copy_arguments(const std::vector<c10::IValue>& arguments);

  // The bytes of a storage that are copied. An end of zero stands for all.
  struct Part {
    int64_t begin = 0;
    int64_t end = 0;
    c10::Storage copy;
  };

  at::Tensor copy_tensor(const at::Tensor& tensor);
  c10::IValue copy_container(const c10::IValue& value);

  std::unordered_set<const void*> shared_;
  std::unordered_map<const void*, c10::IValue> copies_;
  std::unordered_map<const void*, Part> storages_;
};

/// The same for the arguments of a call, which may be slices of a whole data set. It copies only the part of each
/// storage that they reach.
std::vector<c10::IValue> copy_arguments(const std::vector<c10::IValue>& arguments);

}  // namespace tracefold
