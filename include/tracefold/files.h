#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>
#include <istream>

namespace tracefold {

/// Reads a TorchScript file, an archive from `torch.export.save`, or a reproducer's `.graph` file. Throws an Error
/// that names the file, the cause and the fix, also if a checksum is wrong.
torch::jit::Module load(const std::filesystem::path& path, torch::jit::ExtraFilesMap* extra_files = nullptr);

struct LoadOptions {
  /// Uses the tensors where they lie in the file, so that processes share them. While the module lives, the file
  /// may be replaced, as `save` does, but not overwritten in place.
  bool mmap = false;
  torch::jit::ExtraFilesMap* extra_files = nullptr;
};
torch::jit::Module load(const std::filesystem::path& path, const LoadOptions& options);

/// The same for an archive that fills a stream.
torch::jit::Module load(std::istream& archive, torch::jit::ExtraFilesMap* extra_files = nullptr);

/// Writes a TorchScript file. If anything fails, an older file at that path stays whole.
void save(const torch::jit::Module& module, const std::filesystem::path& path,
          const torch::jit::ExtraFilesMap& extra_files = {});

}  // namespace tracefold
