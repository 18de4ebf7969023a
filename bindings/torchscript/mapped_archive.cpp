#include <tracefold/bindings/torchscript/mapped_archive.h>

#include <tracefold/core/support/shared_bytes.h>
#include <tracefold/core/support/zip.h>

#include <ATen/MapAllocator.h>
#include <c10/core/alignment.h>
#include <torch/csrc/jit/operator_upgraders/upgraders_entry.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>
#include <torch/csrc/jit/serialization/import_source.h>
#include <torch/csrc/jit/serialization/storage_context.h>

namespace tracefold {
namespace {

std::shared_ptr<torch::jit::Source> source_of(MappedArchive::Reader& reader, std::string qualifier) {
  std::ranges::replace(qualifier, '.', '/');
  const std::string name = "code/" + qualifier + ".py";
  if (!reader.hasRecord(name)) return nullptr;
  const auto [text, size] = reader.getRecord(name);
  return std::make_shared<torch::jit::Source>(std::string(static_cast<const char*>(text.get()), size), name);
}

}  // namespace

MappedArchive::MappedArchive(const std::filesystem::path& path) {
  if (std::filesystem::is_empty(path)) return;
  mapping_ = std::make_shared<const at::DataPtr>(
      at::MapAllocator::makeDataPtr(path.string(), 0, std::filesystem::file_size(path), &size_));
  stream_.rdbuf()->pubsetbuf(static_cast<char*>(mapping_->get()), static_cast<std::streamsize>(size_));
}

std::map<std::string, c10::Storage> MappedArchive::records(Reader& reader) {
  std::map<std::string, size_t> sizes;
  for (ZipReader zip(stream_); zip.next();) {
    if (!zip.is_compressed()) sizes[zip.name().substr(zip.name().find('/') + 1)] = zip.size();
  }
  std::map<std::string, c10::Storage> found;
  for (const auto& [name, size] : sizes) {
    const size_t offset = size > 0 && reader.hasRecord(name) ? reader.getRecordOffset(name) : size_;
    if (offset % c10::gAlignment == 0 && offset < size_ && size <= size_ - offset)
      found[name] = storage_over({mapping_, static_cast<const std::byte*>(mapping_->get()) + offset}, size);
  }
  return found;
}

torch::jit::Module load_with_records(MappedArchive::Reader& reader,
                                     const std::map<std::string, c10::Storage>& records) {
  torch::jit::populate_upgraders_graph_map();
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  std::vector<c10::IValue> constants;
  const torch::jit::SourceImporter importer(
      unit, &constants, [&](const std::string& qualifier) { return source_of(reader, qualifier); },
      reader.version());
  const auto read = [&](const std::string& folder) {
    const auto storages = std::make_shared<torch::jit::DeserializationStorageContext>();
    for (const auto& [name, storage] : records) {
      if (name.starts_with(folder + "/")) storages->addStorage(name.substr(folder.size() + 1), storage);
    }
    const auto find_type = [&](const c10::QualifiedName& name) {
      return c10::StrongTypePtr(unit, importer.loadType(name));
    };
    return torch::jit::readArchiveAndTensors(folder, "", "", find_type, torch::jit::ObjLoaderFunc, std::nullopt,
                                             reader, torch::jit::Unpickler::defaultTypeParser, storages);
  };
  constants = read("constants").toTupleRef().elements().vec();
  return {read("data").toObject()};
}

}  // namespace tracefold
