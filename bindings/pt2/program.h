#pragma once

#include <tracefold/bindings/pt2/archive.h>
#include <tracefold/core/ir/graph.h>

namespace tracefold::pt2 {

/// What `torch.export.save` wrote, as one method.
struct Program {
  /// Every call in it is opaque. Its inputs have the names of `forward`'s arguments, and it returns one value.
  Graph graph;
  /// The arguments that it was exported with. Tensors have shapes, but no elements. Nothing if the export
  /// does not say how large one was.
  std::optional<std::vector<c10::IValue>> sample;
};

/// Throws an Error that names what is damaged, unknown or not supported.
Program read_program(const Archive& archive);

}  // namespace tracefold::pt2
