#pragma once

#include <tracefold/bindings/pt2/archive.h>
#include <tracefold/core/model/model.h>

namespace tracefold::pt2 {

/// What `torch.export.save` wrote, as a model whose every call is opaque. Throws an Error that names what is
/// damaged, unknown or not supported.
Model read_program(const Archive& archive);

}  // namespace tracefold::pt2
