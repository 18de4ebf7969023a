#include "fingerprint.h"

#include <ATen/ops/_lazy_clone_native.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/COW.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/library.h>

#include <fstream>
#include <set>
#include <sstream>
#include <string_view>
#include <unordered_map>

namespace tracefold {
namespace {

// A storage calls its "materializer" before it gives out a pointer for writing, and then forgets it. So one that
// still has ours has given out none since. Copy-on-write is the only use that PyTorch itself makes of this.
template <class Storage>
constexpr bool kCanBeWatched = requires(Storage storage) { storage.has_materializer(); };

bool is_watched(const auto& storage) {
  if constexpr (kCanBeWatched<std::remove_cvref_t<decltype(storage)>>)
    return storage.has_materializer() && !c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
  return false;
}

bool start_watching(auto& storage) {
  if constexpr (kCanBeWatched<std::remove_cvref_t<decltype(storage)>>) {
    if (!storage.has_materializer()) storage.set_materializer([](c10::StorageImpl* /*written*/) {});
  }
  return is_watched(storage);
}

// A storage has room for one materializer, so ours makes way.
at::Tensor lazy_clone(const at::Tensor& tensor) {
  if (is_watched(*tensor.storage().unsafeGetStorageImpl())) tensor.storage().mutable_data();
  return at::native::_lazy_clone(tensor);
}

bool lies_in_private_mapping(const void* memory) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    uintptr_t begin = 0;
    uintptr_t end = 0;
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> permissions;
    if (address >= begin && address < end) return permissions.ends_with('p');
  }
  return false;
}

// PyTorch allocated it, or mapped it from a file for this process alone. What `from_blob` wraps has another owner.
bool is_pytorchs_alone(const c10::StorageImpl& storage) {
  static const c10::DeleterFnPtr of_blobs =
      c10::InefficientStdFunctionContext::makeDataPtr(nullptr, [](void* /*memory*/) {}, at::kCPU).get_deleter();
  const c10::DataPtr& memory = storage.data_ptr();
  if (memory.get() == memory.get_context()) return true;
  return memory.get_context() != nullptr && memory.get_deleter() != of_blobs &&
         lies_in_private_mapping(memory.get());
}

// Whether anything but the given tensors, and those that they are views of, refers to the storage of this one.
bool has_other_holders(pybind11::handle weight, const pybind11::tuple& given) {
  const pybind11::object wrapper = weight.attr("untyped_storage")();
  const c10::Storage& storage = THPVariable_Unpack(weight.ptr()).storage();
  std::set<const c10::TensorImpl*> known;
  for (const pybind11::handle argument : given) {
    if (!THPVariable_Check(argument.ptr())) continue;
    const at::Tensor& tensor = THPVariable_Unpack(argument.ptr());
    if (!tensor.has_storage() || !tensor.storage().is_alias_of(storage)) continue;
    known.insert(tensor.unsafeGetTensorImpl());
    if (tensor.is_view()) known.insert(tensor._base().unsafeGetTensorImpl());
  }
  const bool is_exported = known.size() == 1 && THPVariable_Unpack(weight.ptr()).use_count() > 1;  // As by DLPack.
  return is_exported || storage.use_count() > known.size() + 1;
}

size_t hash_of(const c10::StorageImpl& storage) {
  return std::hash<std::string_view>()({static_cast<const char*>(storage.data()), storage.nbytes()});
}

class StorageHashes {
 public:
  // The GIL must be held.
  size_t of(pybind11::handle weight, const pybind11::tuple& given, size_t& unwatched_bytes) {
    c10::StorageImpl& storage = *THPVariable_Unpack(weight.ptr()).storage().unsafeGetStorageImpl();
    // Nothing is then worth remembering, and in PyTorch 2.8 a weak pointer would keep Python's storage alive.
    if (!kCanBeWatched<c10::StorageImpl>) {
      unwatched_bytes += storage.nbytes();
      return hash_of(storage);
    }
    const auto found = known_.find(&storage);
    if (const auto hash = found != known_.end() ? found->second.hash : std::nullopt; hash && is_watched(storage))
      return *hash;
    const bool is_alone = !has_other_holders(weight, given);
    Known& known = find(storage);
    const bool is_trusted = is_alone && known.is_pytorchs_alone && start_watching(storage);
    const size_t hash = hash_of(storage);
    known.hash = is_trusted ? std::optional(hash) : std::nullopt;
    unwatched_bytes += is_trusted ? 0 : storage.nbytes();
    return hash;
  }

 private:
  struct Known {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // No other gets its address meanwhile.
    const void* memory = nullptr;
    bool is_pytorchs_alone = false;
    std::optional<size_t> hash;  // From when the watch began.
  };

  Known& find(c10::StorageImpl& storage) {
    if (known_.size() > 2 * alive_) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.storage.expired(); });
      alive_ = known_.size();
    }
    const c10::weak_intrusive_ptr weak(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(&storage));
    Known& known = known_.try_emplace(&storage, weak).first->second;
    if (std::exchange(known.memory, storage.data()) != storage.data())
      known.is_pytorchs_alone = is_pytorchs_alone(storage);
    return known;
  }

  std::unordered_map<const c10::StorageImpl*, Known> known_;
  size_t alive_ = 0;  // When they were last counted.
};

}  // namespace

Fingerprints::Fingerprints(const pybind11::tuple& arguments, const std::vector<size_t>& slots) {
  static StorageHashes hashes;
  values_.reserve(slots.size());
  for (const size_t slot : slots) {
    const size_t contents = hashes.of(arguments[slot], arguments, unwatched_bytes_);
    const at::Tensor& tensor = THPVariable_Unpack(arguments[slot].ptr());
    values_.push_back(c10::get_hash(tensor.const_data_ptr(), contents));
  }
  storages_.reserve(slots.size());
  for (const size_t slot : slots) storages_.push_back(THPVariable_Unpack(arguments[slot].ptr()).storage());
}

at::Tensor borrow(const at::Tensor& tensor) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a constant is never written.
  return at::from_blob(const_cast<void*>(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                       tensor.options());
}

}  // namespace tracefold

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_lazy_clone", tracefold::lazy_clone);
}  // NOLINT: PyTorch's macro.
