#include <tracefold/bindings/pt2/vmap.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

namespace tracefold::pt2 {
namespace {

constexpr std::string_view kFunctorch = "torch._functorch.predispatch.";
constexpr std::string_view kAten = "torch.ops.aten.";

std::vector<std::string> tensors_in(const Json& argument) {
  std::vector<std::string> names;
  const Json flat = argument.flatten();
  for (const auto& [pointer, value] : flat.items()) {
    if (pointer.ends_with("/name") && pointer.find("tensor") != std::string::npos) names.push_back(value);
  }
  return names;
}

bool is_arithmetic(std::string_view target) {
  if (!target.starts_with(kAten)) return false;
  target.remove_prefix(kAten.size());
  return is_among(
      target.substr(0, target.find('.')),
      "add sub rsub mul div neg abs maximum minimum exp log log1p logaddexp sqrt tanh sigmoid pow where "
      "clamp gt ge lt le eq ne logical_and logical_or logical_not __and__ __or__ clone");
}

}  // namespace

size_t Vmap::rank_of(const std::string& tensor) const {
  return list_in(graph_->at("tensor_values").at(tensor).at("sizes")).size();
}

// An operand with fewer axes of its own would have its batch in the wrong place.
void Vmap::follow(const Json& node) {
  for (const Json& input : list_in(node.at("inputs"))) {
    for (const std::string& name : tensors_in(input.at("arg"))) {
      if (!mapped_.contains(name)) continue;
      const std::vector<std::string> results = tensors_in(node.at("outputs"));
      if (!is_arithmetic(node.at("target").get<std::string>()) || results.size() != 1 ||
          rank_of(results.front()) != rank_of(name))
        fail("under vmap, only arithmetic on tensors of one rank is supported; call run_decompositions() first");
      mapped_.insert(results.front());
    }
  }
}

bool Vmap::take(const Emitter& emitter, Scope& scope, const Json& node) {
  const std::string target = node.at("target");
  if (!target.starts_with(kFunctorch)) {
    if (!mapped_.empty()) follow(node);
    return false;
  }
  const std::string name = target.substr(kFunctorch.size());
  if (is_among(name, "lazy_load_decompositions _vmap_increment_nesting _vmap_decrement_nesting")) return true;
  const bool maps = name == "_add_batch_dim";
  if (!maps && name != "_remove_batch_dim") fail("it is not supported; call run_decompositions() first");

  const Json& inputs = node.at("inputs");
  const std::string operand = inputs.at(0).at("arg").at("as_tensor").at("name");
  if (mapped_.contains(operand) == maps || inputs.at(maps ? 2 : 1).at("arg").at("as_int") != 1)
    fail("a vmap inside another, or one with a result that it does not map, is not supported");
  Value* axis = scope.read(emitter, inputs.at(maps ? 1 : 3).at("arg"));
  Value* zero = emitter.constant(0);
  const Json& output = node.at("outputs").at(0);
  scope.define(
      emitter, output,
      emitter.call("aten::movedim.int", {scope.find(operand), maps ? axis : zero, maps ? zero : axis})->result());
  if (maps) mapped_.insert(output.at("as_tensor").at("name").get<std::string>());
  return true;
}

}  // namespace tracefold::pt2
