#include <tracefold/core/support/shared_bytes.h>

namespace tracefold {
namespace {

using SharedBytes = std::shared_ptr<const std::byte>;

void release_bytes(void* context) { const std::unique_ptr<SharedBytes> owned(static_cast<SharedBytes*>(context)); }

}  // namespace

c10::Storage storage_over(SharedBytes bytes, size_t count) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a storage cannot say that it is only read.
  void* data = const_cast<std::byte*>(bytes.get());
  return {c10::Storage::use_byte_size_t(), count,
          at::DataPtr(data, std::make_unique<SharedBytes>(std::move(bytes)).release(), release_bytes, c10::kCPU)};
}

SharedBytes bytes_under(const c10::Storage& storage) {
  const auto* bytes = storage.data_ptr().cast_context<SharedBytes>(release_bytes);
  return bytes != nullptr ? *bytes : nullptr;
}

}  // namespace tracefold
