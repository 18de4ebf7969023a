#pragma once

#include <ATen/core/Tensor.h>

namespace tracefold {

/// A number that changes with a dense CPU tensor. It reads all the elements only when they may have been written
/// to.
///
/// A tensor's count of writes misses those through `.data` or NumPy, a batch norm's to its statistics, and all to
/// an inference tensor. So its storage is asked to note when anyone gets a pointer for writing, where LibTorch can
/// do that. For writes through an older pointer, 1 KiB of the elements is read each time. The GIL must be held.
size_t fingerprint(const at::Tensor& tensor);

}  // namespace tracefold
