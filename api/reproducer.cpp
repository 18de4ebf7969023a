#include <tracefold/api/reproducer.h>

#include <tracefold/bindings/torchscript/graph_file.h>
#include <tracefold/core/support/files.h>

#include <torch/csrc/jit/serialization/pickle.h>

namespace tracefold {

void write_reproducer(const Subject& original, const Config& config, const std::vector<Example>& examples,
                      const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error); error)
    fail("{}: cannot create the folder: {}", folder.string(), error.message());
  for (const Method& method : original.import(examples).methods) {
    if (method.schema.name() == "forward") write_graph_file(method.graph, folder / "model.graph");
  }
  write_file(folder / "config.json", config.to_json());
  const c10::impl::GenericList calls(c10::AnyType::get());
  for (const Example& example : examples) calls.push_back(c10::ivalue::Tuple::create(example));
  const std::vector<char> bytes = torch::jit::pickle_save(calls);
  write_file(folder / "examples.pt", std::string_view(bytes.data(), bytes.size()));
}

}  // namespace tracefold
