// Seeing that a weight has changed, without reading it at every call.
#pragma once

#include <ATen/core/Tensor.h>
#include <pybind11/pybind11.h>

#include <vector>

namespace tracefold {

/// For each of some dense CPU tensors, a number that changes with it.
///
/// A tensor's count of writes misses those through `.data`, a batch norm's to its statistics, and all to an
/// inference tensor. So its storage is asked to note when anyone gets a pointer for writing, and is read only after
/// that. If someone may have such a pointer already, as a NumPy array or another process does, it is read whole
/// each time.
class Fingerprints {
 public:
  /// Those of the tensors in these slots.
  Fingerprints(const pybind11::tuple& arguments, const std::vector<size_t>& slots);

  const std::vector<size_t>& values() const { return values_; }
  /// How much had to be read because it cannot be watched.
  size_t unwatched_bytes() const { return unwatched_bytes_; }

 private:
  std::vector<size_t> values_;
  size_t unwatched_bytes_ = 0;
  std::vector<c10::Storage> storages_;  // What `borrow` gave for the tensors is valid while this lives.
};

/// A tensor with the same elements in the same memory, which does not keep that memory alive, or count as a writer.
at::Tensor borrow(const at::Tensor& tensor);

}  // namespace tracefold
