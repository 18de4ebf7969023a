#include "inputs.h"

#include <tracefold/tools.h>
#include <tracefold/tracefold.h>

#include "numpy.h"

#include <ATen/CPUGeneratorImpl.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/import_read.h>
#include <torch/csrc/jit/serialization/storage_context.h>

#include <fstream>

namespace tracefold::cli {
namespace {

using Convert = std::function<c10::IValue(const at::Tensor&)>;

at::Tensor tensor_from_shape(const std::string& text, const at::Generator& generator) try {
  return InputShape::parse(text).fill(generator);
} catch (const std::exception& error) {
  fail("--input {}: {}", text, cause_of(error));
}

// Containers get the types that `forward` declares, which a pickle does not record.
c10::IValue rebuild(const c10::IValue& value, c10::TypePtr type, const Convert& convert) {
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  const c10::ArrayRef<c10::TypePtr> inner = type->containedTypes();
  if (value.isTensor()) return convert(value.toTensor());
  if (value.isGenericDict() && type->kind() == c10::TypeKind::DictType) {
    const c10::impl::GenericDict dict(inner[0], inner[1]);
    for (const auto& entry : value.toGenericDict())
      dict.insert(entry.key(), rebuild(entry.value(), inner[1], convert));
    return dict;
  }
  if (!value.isList() && !value.isTuple()) return value;
  std::vector<c10::IValue> elements =
      value.isList() ? value.toListRef().vec() : value.toTupleRef().elements().vec();
  if (type->kind() == c10::TypeKind::ListType) {
    const c10::impl::GenericList list(inner[0]);
    for (const c10::IValue& element : elements) list.push_back(rebuild(element, inner[0], convert));
    return list;
  }
  for (size_t i = 0; i < std::min(elements.size(), inner.size()); ++i)
    elements[i] = rebuild(elements[i], inner[i], convert);
  return c10::ivalue::Tuple::create(std::move(elements));
}

Example fit(Example example, const c10::FunctionSchema& schema, const Convert& convert) {
  const std::span parameters = std::span(schema.arguments()).subspan(1);
  const size_t needed =
      std::ranges::count_if(parameters, [](const c10::Argument& parameter) { return !parameter.default_value(); });
  if (example.size() < needed || example.size() > parameters.size()) {
    fail("forward takes {} argument{}, not {}", parameters.size(), parameters.size() == 1 ? "" : "s",
         example.size());
  }
  for (size_t i = 0; i < example.size(); ++i) example[i] = rebuild(example[i], parameters[i].type(), convert);
  return example;
}

// The arrays of an .npz are arguments by name if they all have such names, and otherwise in order.
Example in_argument_order(const std::vector<NamedArray>& arrays, const c10::FunctionSchema& schema) {
  const auto place = [&](const NamedArray& array) { return schema.argumentIndexWithName(array.name).value_or(0); };
  const bool by_name = std::ranges::all_of(arrays, [&](const NamedArray& array) { return place(array) > 0; });
  Example example;
  for (const NamedArray& array : arrays) {
    const size_t slot = by_name ? place(array) - 1 : example.size();  // The schema starts with `self`.
    example.resize(std::max(example.size(), slot + 1));
    example[slot] = array.tensor;
  }
  for (size_t slot = 0; by_name && slot < example.size(); ++slot) {
    if (!example[slot].isNone()) continue;
    const c10::Argument& skipped = schema.arguments()[slot + 1];
    const std::optional<c10::IValue>& fallback = skipped.default_value();
    if (!fallback) fail("there is no array for the argument {}, which has no default", skipped.name());
    example[slot] = *fallback;
  }
  return example;
}

constexpr std::string_view kHowToSave = "write it with torch.save([(x,), ...], path), numpy.save or numpy.savez";

// Unlike `pickle_load`, it reads a storage once, however many tensors are slices of it.
c10::IValue read_saved(std::istream& archive) try {
  caffe2::serialize::PyTorchStreamReader reader(&archive);
  return torch::jit::readArchiveAndTensors("data", "", "", std::nullopt, std::nullopt, std::nullopt, reader,
                                           torch::jit::Unpickler::defaultTypeParser,
                                           std::make_shared<torch::jit::DeserializationStorageContext>());
} catch (const std::exception& error) {
  fail("not a file of examples ({}); {}", cause_of(error), kHowToSave);
}

std::vector<Example> read_examples(const std::filesystem::path& path, const c10::FunctionSchema& schema) {
  constexpr size_t kMostExampleBytes = size_t{16} << 30U;
  if (std::filesystem::file_size(path) > kMostExampleBytes)
    fail("such a file may have at most {} bytes", kMostExampleBytes);
  std::ifstream file(path, std::ios::binary);
  std::string start(8, '\0');
  file.rdbuf()->sgetn(start.data(), std::ssize(start));
  if (is_npy(start)) return {{read_npy(read_file(path))}};
  if (!start.starts_with("PK")) fail("not a file of examples; {}", kHowToSave);
  if (is_npz(file)) return {in_argument_order(read_npz(file), schema)};
  check_zip(file);
  const c10::IValue saved = read_saved(file);
  std::vector<Example> examples;
  for (const c10::IValue& call : saved.isList() ? saved.toListRef().vec() : std::vector{saved}) {
    examples.push_back(call.isTuple() ? call.toTupleRef().elements().vec() : Example{call});
  }
  if (examples.empty()) fail("the list of calls is empty");
  return examples;
}

}  // namespace

std::vector<Example> find_examples(const Arguments& arguments, const torch::jit::Module& module) {
  const auto forward = module.find_method("forward");
  if (!forward) return {};
  const c10::FunctionSchema& schema = forward->function().getSchema();
  const at::Generator generator = at::detail::createCPUGenerator(0);
  const auto detach = [](const at::Tensor& tensor) { return tensor.detach(); };

  if (!arguments.examples.empty()) {
    require_readable(arguments.examples);
    try {
      std::vector<Example> examples = read_examples(arguments.examples, schema);
      for (Example& example : examples) example = fit(example, schema, detach);
      return examples;
    } catch (const std::exception& error) {
      fail("{}: {}", arguments.examples, cause_of(error));
    }
  }
  if (!arguments.inputs.empty()) {
    Example example;
    for (const std::string& shape : arguments.inputs)
      example.emplace_back(tensor_from_shape(shape, generator).to(device_of(module)));
    return {fit(example, schema, detach)};
  }
  const auto traced = module.retrieve_traced_inputs();
  if (!traced.contains("forward")) return {};
  const auto fill = [&, device = device_of(module)](const at::Tensor& like) {
    return InputShape{like.sizes().vec(), like.scalar_type()}.fill(generator).to(device);
  };
  return {fit(traced.at("forward").vec(), schema, fill)};
}

}  // namespace tracefold::cli
