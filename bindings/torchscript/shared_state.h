#pragma once

#include <tracefold/core/model/model.h>

namespace tracefold {

/// Where several state tensors lie in one block of memory, makes the methods read them as views of one attribute.
/// LibTorch's copies of a module give each attribute memory of its own, and would otherwise untie them.
void share_state_through_views(Model& model);

}  // namespace tracefold
