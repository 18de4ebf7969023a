#include <tracefold/bindings/pt2/calls.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/model/python_calls.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

namespace tracefold::pt2 {
namespace {

constexpr std::string_view kOps = "torch.ops.";

// `torch.ops.aten.add.Tensor` is `aten::add.Tensor`.
std::string op_named(std::string_view target) {
  constexpr std::string_view kDefault = ".default";
  target.remove_prefix(kOps.size());
  if (target.ends_with(kDefault)) target.remove_suffix(kDefault.size());
  const size_t dot = target.find('.');
  if (dot == std::string_view::npos) fail("it is not the name of an op");
  return fmt::format("{}::{}", target.substr(0, dot), target.substr(dot + 1));
}

// Of a tensor among a node's arguments or results. Null for anything else.
const Json* meta_in(const Json& graph, const Json& argument) {
  if (!argument.contains("as_tensor") || !argument.at("as_tensor").contains("name")) return nullptr;
  return &graph.at("tensor_values").at(argument.at("as_tensor").at("name").get<std::string>());
}

// An op that another one wraps has no names for its positional arguments.
std::map<std::string, Value*> read_arguments(const Emitter& emitter, const Scope& scope, const Json& node,
                                             const c10::FunctionSchema* schema) {
  std::map<std::string, Value*> arguments;
  for (size_t place = 0; const Json& input : list_in(node.at("inputs"))) {
    std::string name = input.at("name");
    if (name.empty() && schema != nullptr && place < schema->arguments().size())
      name = schema->arguments()[place++].name();
    const auto slot = schema != nullptr ? schema->argumentIndexWithName(name) : std::nullopt;
    if (schema != nullptr && !slot) fail("in this LibTorch it has no argument {}", quote(name));
    arguments[name] =
        scope.read(emitter, input.at("arg"), slot ? element_type_of(schema->arguments()[*slot].type()) : nullptr);
  }
  return arguments;
}

Values emit_op(const Emitter& emitter, const Scope& scope, const Json& graph, const Json& node, std::string name) {
  const Json::array_t& inputs = list_in(node.at("inputs"));
  const Json::array_t& outputs = list_in(node.at("outputs"));
  if (name == "aten::item" || name == "aten::_local_scalar_dense") {
    const std::string& kind = Choice(outputs.at(0)).kind;
    std::string reader = kind == "as_sym_int" ? "aten::Int.Tensor" : "aten::Float.Tensor";
    if (kind == "as_sym_bool") reader = "aten::Bool.Tensor";
    return emitter.call(reader, {scope.read(emitter, inputs.at(0).at("arg"))})->results();
  }
  const c10::FunctionSchema* schema = schema_of_python_op(name);
  PythonCall call{std::move(name), read_arguments(emitter, scope, node, schema)};
  if (const Json* meta = inputs.empty() ? nullptr : meta_in(graph, inputs.front().at("arg")))
    call.input = {dtype_in(meta->at("dtype")), std::ssize(list_in(meta->at("sizes")))};
  if (const Json* meta = outputs.size() == 1 ? meta_in(graph, outputs.front()) : nullptr)
    call.result_dtype = dtype_in(meta->at("dtype"));
  return emit_python_call(emitter, call);
}

}  // namespace

Values emit_call(const Emitter& emitter, const Scope& scope, const Json& graph, const Json& node) {
  const std::string target = node.at("target");
  if (target.starts_with(kOps)) return emit_op(emitter, scope, graph, node, op_named(target));
  Values numbers;
  for (const Json& input : list_in(node.at("inputs"))) numbers.push_back(scope.read(emitter, input.at("arg")));
  return {emitter.compute(target, numbers)};
}

}  // namespace tracefold::pt2
