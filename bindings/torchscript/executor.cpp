#include <tracefold/bindings/torchscript/executor.h>

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/jit.h>

namespace tracefold {
namespace {

bool holds_programs(const torch::jit::Module& module) {
  return std::ranges::any_of(module.type()->containedTypes(), [](const c10::TypePtr& type) {
    const auto* known = type->castRaw<c10::ClassType>();
    return known != nullptr && known->name() == c10::QualifiedName("__torch__.torch.classes.tracefold.Program");
  });
}

// The function that writes each tensor of a list of this type to itself, or null.
torch::jit::Function* toucher_for(const c10::Type& type) {
  static const std::shared_ptr<torch::jit::CompilationUnit> unit = torch::jit::compile(R"(
def tensors(xs: List[Tensor]):
  for x in xs:
    x.copy_(x)
def tensors_or_none(xs: List[Optional[Tensor]]):
  for x in xs:
    if x is not None:
      x.copy_(x)
def list_or_none(xs: Optional[List[Tensor]]):
  if xs is not None:
    for x in xs:
      x.copy_(x)
)");
  const std::vector<torch::jit::Function*> all = unit->get_functions();
  const auto found = std::ranges::find_if(
      all, [&](const torch::jit::Function* one) { return *one->getSchema().arguments().front().type() == type; });
  return found != all.end() ? *found : nullptr;
}

}  // namespace

void prepare_executor(const torch::jit::Module& module) {
  if (!holds_programs(module)) return;
  const torch::jit::GraphOptimizerEnabledGuard as_written(false);
  for (const torch::jit::Method& method : module.get_methods()) {
    torch::jit::GraphFunction& function = torch::jit::toGraphFunction(method.function());
    function._set_initial_executor_execution_mode(torch::jit::ExecutorExecutionMode::SIMPLE);
    torch::jit::Stack no_arguments;
    function.get_executor().getPlanFor(no_arguments, 0);
  }
}

torch::jit::Module with_new_executor(const torch::jit::Module& module) { return module.clone(/*inplace=*/true); }

void declare_writes_through_lists(torch::jit::Node& node) {
  const c10::FunctionSchema* schema = node.maybeSchema();
  if (schema == nullptr || !schema->is_mutable()) return;
  for (size_t slot = 0; slot < std::min(schema->arguments().size(), node.inputs().size()); ++slot) {
    const c10::Argument& argument = schema->arguments()[slot];
    // An op such as `append`, which changes the list itself, takes elements of any type.
    if (argument.alias_info() == nullptr || !argument.alias_info()->isWrite() ||
        argument.type()->hasFreeVariables() || node.input(slot)->type()->kind() == c10::TypeKind::TensorType)
      continue;
    if (torch::jit::Function* toucher = toucher_for(*node.input(slot)->type()))
      torch::jit::insertGraph(*node.owningGraph(), *torch::jit::toGraphFunction(*toucher).graph(),
                              {node.input(slot)});
  }
}

}  // namespace tracefold
