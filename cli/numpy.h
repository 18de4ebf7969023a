// NumPy's .npy and .npz files.
#pragma once

#include <ATen/core/Tensor.h>

#include <istream>
#include <string>
#include <string_view>
#include <vector>

namespace tracefold::cli {

struct NamedArray {
  std::string name;
  at::Tensor tensor;
};

bool is_npy(std::string_view bytes);
/// For a ZIP archive.
bool is_npz(std::istream& archive);

/// Both throw an Error that says what is wrong with the bytes.
at::Tensor read_npy(std::string_view bytes);
std::vector<NamedArray> read_npz(std::istream& archive);

}  // namespace tracefold::cli
