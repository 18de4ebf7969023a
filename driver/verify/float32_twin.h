// What a module in bfloat16 or float16 would give in float32.
#pragma once

#include <tracefold/driver/subject.h>

namespace tracefold {

struct Float32Twin {
  std::shared_ptr<const Subject> subject;
  std::vector<Example> examples;
};

/// The module and its examples, with float32 wherever they have or name a 16-bit float. No pass has a part in it.
/// Nothing if there is no such place.
std::optional<Float32Twin> float32_twin(const Subject& original, const std::vector<Example>& examples);

}  // namespace tracefold
