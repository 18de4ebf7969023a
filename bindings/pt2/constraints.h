#pragma once

#include <tracefold/bindings/pt2/archive.h>
#include <tracefold/core/model/emitter.h>

namespace tracefold::pt2 {

/// A tensor or a number among the arguments of `forward`.
struct Input {
  Value* value;
  std::string name;                ///< As the caller knows it: `x`, or `batch['image']`.
  std::vector<std::string> paths;  ///< As the export's guards may know it.
  const Json* argument;
};

/// Emits checks of all that the export assumed about the inputs: dtypes, ranks, fixed sizes and numbers, the
/// ranges of free sizes, the relations between them, and its further guards.
void emit_constraints(const Emitter& emitter, const Json& program, const std::vector<Input>& inputs);

/// A value like the one that the program was exported with. A tensor has a shape, but no elements.
c10::IValue sample_of(const Json& graph, const Json& argument);
/// False if that value has a made-up size, in the place of one that was exported without a hint.
bool has_sample(const Json& graph, const Json& argument);

}  // namespace tracefold::pt2
