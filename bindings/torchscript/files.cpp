#include <tracefold/core/support/files.h>

#include <tracefold/bindings/torchscript/graph_file.h>
#include <tracefold/core/support/error.h>
#include <tracefold/files.h>

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>

#include <array>
#include <fstream>

namespace tracefold {
namespace {

constexpr std::string_view kHowToTrace = "save the model with torch.jit.trace(model.eval(), example).save(path)";

// The names of the archive's records, once it is known to hold a TorchScript module.
std::vector<std::string> check_archive(const std::filesystem::path& path) {
  std::array<char, 2> magic{};
  std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  if (magic != std::array{'P', 'K'}) fail("not a TorchScript file; {}", kHowToTrace);
  std::vector<std::string> records;
  try {
    records = caffe2::serialize::PyTorchStreamReader(path.string()).getAllRecords();
  } catch (const c10::Error& error) {
    if (cause_of(error).find("zip archive") == std::string::npos) fail("not a TorchScript file; {}", kHowToTrace);
    fail("the file is truncated or damaged; copy or save it again");
  }
  if (std::ranges::count(records, "constants.pkl") > 0) return records;
  if (std::ranges::count(records, "data.pkl") > 0)
    fail("it holds weights or a pickled nn.Module, not TorchScript; {}", kHowToTrace);
  fail("not a TorchScript file; {}", kHowToTrace);
}

// The archive has the shapes and dtypes of the tensors that a method was traced with, but not their elements.
void restore_traced_inputs(const std::filesystem::path& path, torch::jit::Module& module) {
  caffe2::serialize::PyTorchStreamReader archive(path.string());
  if (!archive.hasRecord("traced_inputs.pkl")) return;
  const c10::IValue calls =
      torch::jit::readArchiveAndTensors("traced_inputs", "", "", std::nullopt, std::nullopt, at::kMeta, archive);
  for (const auto& call : calls.toGenericDict()) {
    module.store_traced_inputs(call.key().toStringRef(), call.value().toListRef().vec());
  }
}

torch::jit::Module load_archive(const std::filesystem::path& path, torch::jit::ExtraFilesMap* extra_files) {
  constexpr std::string_view kExtra = "extra/";
  torch::jit::ExtraFilesMap found;
  for (const std::string& record : check_archive(path)) {
    if (extra_files != nullptr && record.starts_with(kExtra)) found[record.substr(kExtra.size())];
  }
  torch::jit::Module module = torch::jit::load(path.string(), std::nullopt, found);
  restore_traced_inputs(path, module);
  if (extra_files != nullptr) *extra_files = std::move(found);
  return module;
}

}  // namespace

torch::jit::Module load(const std::filesystem::path& path, torch::jit::ExtraFilesMap* extra_files) {
  require_readable(path);
  try {
    return path.extension() == ".graph" ? module_from(read_graph_file(path)) : load_archive(path, extra_files);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  } catch (const std::exception& error) {
    const std::string cause = cause_of(error);
    const bool lacks_op = cause.starts_with("Unknown builtin op") || cause.starts_with("Unknown type name");
    fail("{}: cannot load it: {}{}", path.string(), cause,
         lacks_op ? " Load the library that defines it first" : "");
  }
}

void save(const torch::jit::Module& module, const std::filesystem::path& path,
          const torch::jit::ExtraFilesMap& extra_files) {
  // LibTorch's writer ends the process if its stream fails, so it gets one that cannot.
  std::ostringstream archive;
  try {
    module.save(archive, extra_files);
  } catch (const std::exception& error) {
    fail("{}: cannot save the module: {}", path.string(), cause_of(error));
  }
  write_file(path, archive.view());
}

}  // namespace tracefold
