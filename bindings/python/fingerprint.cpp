#include "fingerprint.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/impl/COW.h>
#include <c10/util/hash.h>

#include <array>
#include <cstring>
#include <optional>
#include <string_view>
#include <unordered_map>

namespace tracefold {
namespace {

size_t hash_of(std::string_view bytes) { return std::hash<std::string_view>()(bytes); }

size_t hash_of_sample(std::string_view bytes) {
  constexpr size_t kPlaces = 16;
  constexpr size_t kBytesAtPlace = 64;
  std::array<char, kPlaces * kBytesAtPlace> sample{};
  if (bytes.size() <= sample.size()) return hash_of(bytes);
  for (size_t place = 0; place < kPlaces; ++place) {
    const size_t start = (bytes.size() - kBytesAtPlace) * place / (kPlaces - 1);
    std::memcpy(&sample[place * kBytesAtPlace], &bytes[start], kBytesAtPlace);
  }
  return hash_of({sample.data(), sample.size()});
}

// A storage calls its "materializer" before it gives out a pointer for writing, and then forgets it. So one that
// still has ours holds what it held when it got it. Copy-on-write is the only use that PyTorch itself makes of
// this.
class StorageHashes {
 public:
  // Nothing if this LibTorch has no materializers.
  template <class Storage>
  std::optional<size_t> of(const c10::intrusive_ptr<Storage>& storage) {
    if constexpr (requires { storage->has_materializer(); }) {
      const bool is_watched = storage->has_materializer() && !c10::impl::cow::is_cow_data_ptr(storage->data_ptr());
      if (const auto found = known_.find(storage.get()); is_watched && found != known_.end())
        return found->second.hash;
      const size_t hash = hash_of({static_cast<const char*>(storage->data()), storage->nbytes()});
      if (!storage->has_materializer()) {
        storage->set_materializer([](Storage* /*written*/) {});
        remember(storage, hash);
      }
      return hash;
    }
    return std::nullopt;
  }

 private:
  struct Known {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // No other gets its address meanwhile.
    size_t hash;
  };

  void remember(const c10::intrusive_ptr<c10::StorageImpl>& storage, size_t hash) {
    if (known_.size() > 2 * alive_) {
      std::erase_if(known_, [](const auto& entry) { return entry.second.storage.expired(); });
      alive_ = known_.size();
    }
    known_.insert_or_assign(storage.get(), Known{c10::weak_intrusive_ptr(storage), hash});
  }

  std::unordered_map<const c10::StorageImpl*, Known> known_;
  size_t alive_ = 0;  // When they were last counted.
};

}  // namespace

size_t fingerprint(const at::Tensor& tensor) {
  static StorageHashes hashes;
  const std::string_view bytes(
      static_cast<const char*>(tensor.const_data_ptr()),
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
  std::optional<size_t> whole =
      hashes.of(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(tensor.storage().unsafeGetStorageImpl()));
  if (!whole && tensor.is_inference()) whole = hash_of(bytes);
  const int64_t writes = tensor.is_inference() ? 0 : tensor._version();
  return c10::get_hash(tensor.unsafeGetTensorImpl(), static_cast<const void*>(bytes.data()), writes,
                       whole.value_or(0), hash_of_sample(bytes));
}

}  // namespace tracefold
