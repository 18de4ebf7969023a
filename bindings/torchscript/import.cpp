#include <tracefold/bindings/torchscript/import.h>

#include <tracefold/bindings/torchscript/inliner.h>
#include <tracefold/core/support/error.h>

#include <algorithm>

namespace tracefold {
namespace {

bool is_training(const torch::jit::Module& module) {
  return module.hasattr("training") && module.attr("training").isBool() && module.attr("training").toBool();
}

bool has_hooks(const torch::jit::Module& module) {
  return !module.type()->getForwardHooks().empty() || !module.type()->getForwardPreHooks().empty();
}

void check_importable(const torch::jit::Module& module) {
  if (is_training(module)) {
    fail("the module is in training mode; call eval() on it before you trace or save it");
  }
  if (has_hooks(module)) {
    fail("the module has forward hooks of its own, which the result would lose; wrap it in another module");
  }
}

std::vector<Method> import_methods(const torch::jit::Module& module, const std::vector<Example>& examples,
                                   ModuleState& state) {
  std::vector<Method> methods;
  for (const torch::jit::Method& original : module.get_methods()) {
    // These two describe the original's attributes, which the result does not have.
    if (original.name() == "__getstate__" || original.name() == "__setstate__") continue;
    Method& method = methods.emplace_back(original.function().getSchema());
    for (const c10::Argument& argument : std::span(method.schema.arguments()).subspan(1))
      method.graph.add_input(method.graph.body(), {.type = c10::unshapedType(argument.type())}, argument.name());
    if (original.name() == "forward") learn_from_examples(method.graph, examples);
    inline_method(module, original.function(), method.graph, state);
  }
  return methods;
}

bool has_state(const Method& method) {
  return std::ranges::any_of(method.graph.exprs(), [](const Expr* expr) {
    return expr->op() == Op::Attribute && expr->attrs<AttributeAttrs>().is_state;
  });
}

}  // namespace

bool is_importable(const torch::jit::Module& module) { return !is_training(module) && !has_hooks(module); }

Model import_module(const torch::jit::Module& module, const std::vector<Example>& examples) {
  check_importable(module);
  Model model{.class_name = module.type()->name().value_or("Module").name()};
  // An attribute counts as fixed until an assignment to it is seen, and that may uncover more code.
  ModuleState state;
  for (size_t known = -1; known != state.assigned.size();) {
    known = state.assigned.size();
    model.methods = import_methods(module, examples, state);
  }
  if (state.uses_classes) model.classes = module._ivalue()->compilation_unit();

  for (const auto& call : module.retrieve_traced_inputs()) model.samples[call.key()] = call.value().vec();

  prepare_for_passes(model, examples);
  if (state.passes_modules && std::ranges::any_of(model.methods, has_state)) {
    fail(
        "the module has state, and also passes submodules around as values; tracefold cannot keep both consistent");
  }
  for (const auto& [name, value] : module.named_attributes(/*recurse=*/false)) {
    const bool is_plain = value.isScalar() || value.isString() || value.isList() || value.isGenericDict();
    if (is_plain && name != "training" && !state.assigned.contains(name)) model.metadata.emplace_back(name, value);
  }
  return model;
}

}  // namespace tracefold
