#include <tracefold/bindings/pt2/tensors.h>

#include <tracefold/core/support/error.h>

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import_read.h>

namespace tracefold::pt2 {
namespace {

using Tensors = std::map<std::string, at::Tensor>;

int64_t count_in(const Json& json) {
  const int64_t count = integer_in(Choice(json).value);
  if (count < 0) fail("it has a negative size, stride or offset");
  return count;
}

std::vector<int64_t> counts_in(const Json& json) {
  std::vector<int64_t> counts;
  for (const Json& count : list_in(json)) counts.push_back(count_in(count));
  return counts;
}

// The bytes of each storage are a record, and a JSON file says how each tensor looks at them.
class RawTensors {
 public:
  RawTensors(const Archive& archive, std::string folder) : archive_(&archive), folder_(std::move(folder)) {}

  at::Tensor read(const Json& entry) {
    if (entry.at("use_pickle").get<bool>())
      fail("it is a tensor subclass or a custom object, which is not supported");
    const Json& meta = entry.at("tensor_meta");
    const std::string record = entry.at("path_name");
    const std::vector<int64_t> sizes = counts_in(meta.at("sizes"));
    const std::vector<int64_t> strides = counts_in(meta.at("strides"));
    const int64_t offset = count_in(meta.at("storage_offset"));
    const auto options = at::dtype(dtype_in(meta.at("dtype"))).layout(layout_in(meta.at("layout")));
    const c10::Device device = device_in(meta.at("device"));
    if (device.is_meta()) fail("it has no values; export a model with real weights");
    if (std::ranges::count(sizes, 0) > 0) return at::empty(sizes, options.device(device));

    const c10::Storage& bytes = storage(record, device);
    if (at::detail::computeStorageNbytes(sizes, strides, options.dtype().itemsize(), offset) > bytes.nbytes())
      fail("its record is too short, so the archive is damaged");
    return at::empty({0}, options.device(bytes.device())).set_(bytes, offset, sizes, strides);
  }

 private:
  const c10::Storage& storage(const std::string& name, c10::Device device) {
    c10::Storage& bytes = storages_[name];
    if (bytes) return bytes;
    const std::optional<c10::Storage> record = (*archive_)(folder_ + name);
    if (!record) fail("its record is missing, so the archive is damaged");
    return bytes = at::empty({0}, at::kByte).set_(*record).to(device).storage();
  }

  const Archive* archive_;
  std::string folder_;
  std::map<std::string, c10::Storage> storages_;
};

// PyTorch 2.8 writes a dict with torch.save. Its own C++ unpickler does not know parameters, and asks for an
// object.
void read_pickled(std::string_view bytes, Tensors& tensors) {
  const c10::StrongTypePtr parameter(nullptr, c10::ClassType::create("Parameter", {}));
  const auto resolve = [&](const c10::QualifiedName& name) {
    if (name.name() != "_rebuild_parameter")
      fail("the weights hold a {}, which is not supported", name.qualifiedName());
    return c10::StrongTypePtr(parameter);
  };
  const auto rebuild = [](const c10::StrongTypePtr& type, const c10::IValue& arguments) {
    auto object = c10::ivalue::Object::create(type, 1);
    object->setSlot(0, arguments.toTupleRef().elements().at(0));
    return object;
  };
  std::istringstream stream{std::string(bytes)};
  caffe2::serialize::PyTorchStreamReader reader(&stream);
  const c10::IValue dict =
      torch::jit::readArchiveAndTensors("data", "", "", resolve, rebuild, std::nullopt, reader);
  for (const auto& entry : dict.toGenericDict()) {
    const c10::IValue& value = entry.value();
    tensors[entry.key().toStringRef()] =
        (value.isObject() ? value.toObjectRef().getSlot(0) : value).toTensor().detach();
  }
}

void read_folder(const Archive& archive, const std::string& kind, Tensors& tensors) {
  const std::string folder = fmt::format("data/{}/", kind);
  if (const auto config = archive(fmt::format("{}model_{}_config.json", folder, kind))) {
    RawTensors raw(archive, folder);
    const Json json = parse_json(text_of(*config));
    for (const auto& [name, entry] : json.at("config").items()) {
      try {
        tensors[name] = raw.read(entry);
      } catch (const std::exception& error) {
        fail("cannot read the tensor {}: {}", name, cause_of(error));
      }
    }
  } else if (const auto pickle = archive(folder + "model.pt"); pickle && pickle->nbytes() > 0) {
    read_pickled(text_of(*pickle), tensors);
  }
}

}  // namespace

Tensors read_tensors(const Archive& archive) {
  Tensors tensors;
  read_folder(archive, "weights", tensors);
  read_folder(archive, "constants", tensors);
  std::map<const void*, std::vector<at::Tensor>> by_storage;
  for (auto& [name, tensor] : tensors) {
    std::vector<at::Tensor>& sharing = by_storage[tensor.storage().unsafeGetStorageImpl()];
    const auto twin = std::ranges::find_if(sharing, [&](const at::Tensor& other) {
      return other.scalar_type() == tensor.scalar_type() && other.is_set_to(tensor);
    });
    tensor = twin != sharing.end() ? *twin : sharing.emplace_back(tensor);
  }
  return tensors;
}

}  // namespace tracefold::pt2
