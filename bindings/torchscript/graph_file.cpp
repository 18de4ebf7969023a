#include <tracefold/bindings/torchscript/graph_file.h>

#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/support/files.h>
#include <tracefold/core/support/zip.h>
#include <tracefold/core/text/text.h>

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>

namespace tracefold {
namespace {

std::filesystem::path tensors_path(std::filesystem::path path) { return path.replace_extension(".tensors"); }

}  // namespace

void write_graph_file(const Graph& graph, const std::filesystem::path& path) {
  const GraphText printed = print(graph);
  const std::vector<char> bytes =
      torch::jit::pickle_save(c10::ivalue::Tuple::create(Stack(printed.tensors.begin(), printed.tensors.end())));
  write_file(tensors_path(path), std::string_view(bytes.data(), bytes.size()));
  write_file(path, printed.text);
}

Graph read_graph_file(const std::filesystem::path& path) {
  std::vector<at::Tensor> tensors;
  if (std::filesystem::exists(tensors_path(path))) {
    const std::string bytes = read_file(tensors_path(path));
    std::ifstream archive(tensors_path(path), std::ios::binary);
    check_zip(archive);
    const c10::IValue stored = torch::jit::pickle_load({bytes.begin(), bytes.end()});
    for (const c10::IValue& tensor : stored.toTupleRef().elements()) tensors.push_back(tensor.toTensor());
  }
  return parse(read_file(path), tensors);
}

torch::jit::Module module_from(const Graph& graph) {
  Graph method;
  Copier copier(method);
  for (const Value* input : graph.inputs()) {
    const std::string name = fmt::format("input{}", method.inputs().size() + 1);
    copier.map(input, method.add_input(method.body(), {.type = input->facts().type}, name));
  }
  for (const Expr* expr : graph.body().exprs()) copier.copy(*expr, method.body().terminator());

  Values outputs;
  std::vector<c10::TypePtr> types;
  for (const Value* output : graph.outputs()) types.push_back(outputs.emplace_back(copier[output])->facts().type);
  Value* result =
      outputs.size() == 1
          ? outputs.front()
          : method.append(method.body(), {Op::Tuple, outputs, {}, {c10::TupleType::create(types)}})->result();
  Graph::add_operand(method.body().terminator(), result);

  return export_module(Model::of(Method::forward(std::move(method))));
}

}  // namespace tracefold
