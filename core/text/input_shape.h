#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

#include <string_view>
#include <vector>

namespace tracefold {

/// An input of which only the shape and the dtype are given.
struct InputShape {
  std::vector<int64_t> sizes;
  c10::ScalarType dtype = at::kFloat;

  /// Reads `1x3x224x224` or `1x128:int64`. Throws an Error if it is neither, or is too large.
  static InputShape parse(std::string_view text);

  /// Random elements. Integers are 0 or 1, which are valid as indices, token ids and masks; bytes span an image's
  /// range.
  at::Tensor fill(const at::Generator& generator) const;
};

}  // namespace tracefold
