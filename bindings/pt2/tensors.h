#pragma once

#include <tracefold/bindings/pt2/archive.h>

#include <map>

namespace tracefold::pt2 {

/// The parameters, buffers and constants by name. Those that shared memory share it again, and tied ones are one
/// tensor.
std::map<std::string, at::Tensor> read_tensors(const Archive& archive);

}  // namespace tracefold::pt2
