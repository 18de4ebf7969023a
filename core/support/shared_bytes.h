// Memory that tensors refer to without owning it alone: a mapped file, or weights that other modules use too.
#pragma once

#include <c10/core/Storage.h>

#include <memory>

namespace tracefold {

/// It keeps the bytes alive, and cannot be resized.
c10::Storage storage_over(std::shared_ptr<const std::byte> bytes, size_t count);
/// Null unless the storage is from `storage_over`.
std::shared_ptr<const std::byte> bytes_under(const c10::Storage& storage);

}  // namespace tracefold
