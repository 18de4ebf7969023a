// Packed weights among the tensors of a saved module: the bytes of each, and then one matrix that describes them
// all.
#pragma once

#include <tracefold/runtime/weights/packer.h>

namespace tracefold::runtime {

/// Appends the packed forms of the placeholders among the tensors, and returns how many. They share the module's
/// memory. A weight that packing makes much larger takes its placeholder's place instead, as it was given.
int64_t append_packed(std::vector<at::Tensor>& tensors, const Placeholders& placeholders);

/// Takes so many off the tensors again. Those that lie in a mapped file, or in another module, stay there.
GivenTensors take_packed(std::vector<at::Tensor>& tensors, int64_t count);

}  // namespace tracefold::runtime
