#pragma once

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/module.h>

#include <filesystem>
#include <sstream>

namespace tracefold {

/// An archive whose records are used where they lie in its file. A write to one stays private to the process.
class MappedArchive {
 public:
  using Reader = caffe2::serialize::PyTorchStreamReader;

  explicit MappedArchive(const std::filesystem::path& path);

  /// Reads the mapping, and not what may since have taken the file's name.
  std::istream& stream() { return stream_; }
  /// The records that are neither compressed nor misaligned, by name. The reader must be of that stream.
  std::map<std::string, c10::Storage> records(Reader& reader);

 private:
  std::shared_ptr<const at::DataPtr> mapping_;
  size_t size_ = 0;
  std::istringstream stream_;
};

/// As `torch::jit::load`, which would copy each tensor, but with these records as the tensors' memory. An error in
/// a method then quotes its saved code, and not the Python that it came from.
torch::jit::Module load_with_records(MappedArchive::Reader& reader,
                                     const std::map<std::string, c10::Storage>& records);

}  // namespace tracefold
