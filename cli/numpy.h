// NumPy's .npy and .npz files.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <vector>

namespace tracefold::cli {

struct NamedArray {
  std::string name;
  at::Tensor tensor;
};

bool is_npy(std::string_view bytes);
bool is_npz(std::string_view bytes);

/// Both throw an Error that says what is wrong with the bytes.
at::Tensor read_npy(std::string_view bytes);
std::vector<NamedArray> read_npz(std::string_view bytes);

}  // namespace tracefold::cli
