#include <tracefold/core/support/files.h>

#include <tracefold/bindings/pt2/program.h>
#include <tracefold/bindings/torchscript/executor.h>
#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/bindings/torchscript/graph_file.h>
#include <tracefold/bindings/torchscript/mapped_archive.h>
#include <tracefold/bindings/torchscript/write_archive.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/zip.h>
#include <tracefold/files.h>
#include <tracefold/models.h>

#include <c10/core/CPUAllocator.h>
#include <caffe2/serialize/in_memory_adapter.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>

#include <array>
#include <fstream>

namespace tracefold {
namespace {

constexpr std::string_view kHowToSave =
    "save the model with torch.export.save(torch.export.export(model.eval(), (example,)), path)";

using Reader = caffe2::serialize::PyTorchStreamReader;
using Records = std::map<std::string, c10::Storage>;

// LibTorch's reader does not look at the checksums.
std::unique_ptr<Reader> open_archive(std::istream& file) {
  std::array<char, 2> magic{};
  file.rdbuf()->sgetn(magic.data(), magic.size());
  if (magic != std::array{'P', 'K'}) fail("not a TorchScript file; {}", kHowToSave);
  check_zip(file);
  try {
    return std::make_unique<Reader>(&file);
  } catch (const c10::Error& error) {
    if (cause_of(error).find("zip archive") == std::string::npos)
      fail("not a TorchScript file, nor an export of PyTorch 2.8 or later; {}", kHowToSave);
    fail("the file is truncated or damaged; copy or save it again");
  }
}

std::optional<c10::Storage> read_record(Reader& archive, const std::string& name) {
  if (!archive.hasRecord(name)) return std::nullopt;
  auto [data, size] = archive.getRecord(name);
  return c10::Storage(c10::Storage::use_byte_size_t(), size, std::move(data), c10::GetCPUAllocator(),
                      /*resizable=*/true);
}

torch::jit::ExtraFilesMap read_extra_files(Reader& archive) {
  constexpr std::string_view kExtra = "extra/";
  torch::jit::ExtraFilesMap found;
  for (const std::string& name : archive.getAllRecords()) {
    if (const auto record = name.starts_with(kExtra) ? read_record(archive, name) : std::nullopt)
      found[name.substr(kExtra.size())] = pt2::text_of(*record);
  }
  return found;
}

torch::jit::Module load_torchscript(std::istream& file, Reader& archive, const Records& mapped) {
  torch::jit::Module module = mapped.empty() ? torch::jit::load(file) : load_with_records(archive, mapped);
  prepare_executor(module);
  if (!archive.hasRecord("traced_inputs.pkl")) return module;
  // The archive has the shapes and dtypes of the tensors that a method was traced with, but not their elements.
  const c10::IValue calls =
      torch::jit::readArchiveAndTensors("traced_inputs", "", "", std::nullopt, std::nullopt, at::kMeta, archive);
  for (const auto& call : calls.toGenericDict())
    module.store_traced_inputs(call.key().toStringRef(), call.value().toListRef().vec());
  return module;
}

Model read_exported(Reader& archive, const Records& mapped = {}) {
  return pt2::read_program([&](const std::string& name) {
    return mapped.contains(name) ? mapped.at(name) : read_record(archive, name);
  });
}

Loaded load_archive(std::istream& file, torch::jit::ExtraFilesMap* extra_files, MappedArchive* mapping = nullptr) {
  const std::unique_ptr<Reader> archive = open_archive(file);
  const Records mapped = mapping != nullptr ? mapping->records(*archive) : Records();
  if (extra_files != nullptr) *extra_files = read_extra_files(*archive);
  if (archive->hasRecord("constants.pkl")) return load_torchscript(file, *archive, mapped);
  if (archive->hasRecord("archive_format")) return read_exported(*archive, mapped);
  if (archive->hasRecord("data.pkl"))
    fail("it holds weights or a pickled nn.Module, not TorchScript; {}", kHowToSave);
  fail("not a TorchScript file; {}", kHowToSave);
}

Loaded with_plain_errors(const std::function<Loaded()>& read) try { return read(); } catch (const Error&) {
  throw;
} catch (const std::exception& error) {
  const std::string cause = cause_of(error);
  const bool lacks_op = cause.starts_with("Unknown builtin op") || cause.starts_with("Unknown type name");
  fail("cannot load it: {}{}", cause,
       lacks_op ? " Load the library that defines it first, with --plugin or tracefold.load_plugin" : "");
}

torch::jit::Module as_module(Loaded loaded) {
  auto* model = std::get_if<Model>(&loaded);
  return model != nullptr ? export_module(std::move(*model)) : std::get<torch::jit::Module>(loaded);
}

Loaded load_file(const std::filesystem::path& path, const LoadOptions& options) {
  require_readable(path);
  try {
    return with_plain_errors([&]() -> Loaded {
      if (path.extension() == ".graph") return module_from(read_graph_file(path));
      if (options.mmap) {
        MappedArchive mapping(path);
        return load_archive(mapping.stream(), options.extra_files, &mapping);
      }
      std::ifstream file(path, std::ios::binary);
      return load_archive(file, options.extra_files);
    });
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

}  // namespace

Loaded load_model(const std::filesystem::path& path, torch::jit::ExtraFilesMap* extra_files) {
  return load_file(path, {.extra_files = extra_files});
}

Model read_exported(std::string_view archive) {
  Reader reader(std::make_shared<caffe2::serialize::MemoryReadAdapter>(archive.data(), archive.size()));
  return read_exported(reader);
}

torch::jit::Module to_module(const Model& model) { return export_module(model.clone()); }

torch::jit::Module load(const std::filesystem::path& path, torch::jit::ExtraFilesMap* extra_files) {
  return as_module(load_model(path, extra_files));
}

torch::jit::Module load(const std::filesystem::path& path, const LoadOptions& options) {
  return as_module(load_file(path, options));
}

torch::jit::Module load(std::istream& archive, torch::jit::ExtraFilesMap* extra_files) {
  return as_module(with_plain_errors([&] { return load_archive(archive, extra_files); }));
}

void save(const torch::jit::Module& module, const std::filesystem::path& path,
          const torch::jit::ExtraFilesMap& extra_files) {
  write_file(path, [&](std::ostream& file) {
    try {
      write_archive(module, file, extra_files);
    } catch (const std::exception& error) {
      fail("cannot save the module: {}", cause_of(error));
    }
  });
}

}  // namespace tracefold
