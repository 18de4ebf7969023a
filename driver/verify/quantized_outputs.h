// Which outputs of a module a quantization step reaches. The module carries that in two attributes.
#pragma once

#include <tracefold/driver/subject.h>

namespace tracefold {

/// `output[1]` or `output["boxes"]`, for the name of a container and an index or a key.
std::string name_of_part(const std::string& whole, const c10::IValue& key);

/// Adds the attributes to the model that was made from `original`, if it has quantization steps.
void mark_quantized_outputs(Model& model, const Subject& original);

bool is_quantized(const Subject& subject);
bool is_quantized(const Subject& subject, const std::string& output);

}  // namespace tracefold
