#include <tracefold/driver/optimize.h>

#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>
#include <tracefold/driver/targets/cpu_target.h>
#include <tracefold/driver/verify/quantized_outputs.h>

#include <set>
#include <unordered_set>

namespace tracefold {
namespace {

Values constant_tensors(const Graph& graph) {
  Values tensors;
  std::unordered_set<const Value*> seen;
  for (const Expr* expr : graph.exprs()) {
    std::ranges::copy_if(expr->operands(), std::back_inserter(tensors), [&](const Value* operand) {
      return operand->is_constant_tensor() && operand->tensor().defined() && seen.insert(operand).second;
    });
  }
  return tensors;
}

// Counts the ops that make tensors, and returns the names of the tensors in use.
std::set<std::string> take_stock(const Model& model, std::map<std::string, int64_t>& counts) {
  std::set<std::string> names;
  for (const Method& method : model.methods) {
    for (const Expr* expr : method.graph.exprs(Nesting::ControlFlow)) {
      const bool makes_tensor = !expr->results().empty() && expr->result()->facts().is_tensor();
      if (makes_tensor && expr->op() != Op::Attribute && expr->op() != Op::Own) ++counts[op_name(*expr)];
    }
    for (const Value* tensor : constant_tensors(method.graph)) names.insert(tensor->name());
  }
  names.erase("");
  return names;
}

const void* storage_of(const at::Tensor& tensor) {
  return tensor.defined() && tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// Copies the constants that still lie in the original's memory, which its owner may go on to change.
void detach_from(const torch::jit::Module& original, Model& model) {
  std::unordered_set<const void*> borrowed;
  for (const c10::IValue& attribute : original.attributes()) {
    if (attribute.isTensor()) borrowed.insert(storage_of(attribute.toTensor()));
  }
  std::unordered_map<const void*, std::pair<at::Tensor, at::Tensor>> copies;
  for (Method& method : model.methods) {
    for (Value* constant : constant_tensors(method.graph)) {
      const at::Tensor tensor = constant->tensor();
      const bool is_copied_by_export = constant->uses().front().reader->op() == Op::Attribute;
      if (is_copied_by_export || !borrowed.contains(storage_of(tensor))) continue;
      auto& [source, copy] = copies[tensor.unsafeGetTensorImpl()];
      if (!copy.defined()) copy = (source = tensor).clone();
      method.graph.swap_tensor(constant, copy);
    }
  }
}

bool is_on_cpu(const Graph& graph) {
  return std::ranges::all_of(constant_tensors(graph),
                             [](const Value* constant) { return constant->tensor().is_cpu(); });
}

void add_default_arguments(const c10::FunctionSchema& schema, std::vector<Stack>& calls) {
  for (Stack& call : calls) {
    while (call.size() + 1 < schema.arguments().size())
      call.push_back(schema.arguments()[call.size() + 1].default_value().value_or(c10::IValue()));
  }
}

bool calls_runtime(const Graph& graph) {
  return std::ranges::any_of(graph.exprs(), [](const Expr* expr) {
    return expr->callee() != nullptr && expr->callee()->name() == kRunProgram;
  });
}

}  // namespace

void rewrite_model(Model& model, Pipeline& pipeline, Calibration& calibration, Report& report) {
  const std::set<std::string> before = take_stock(model, report.ops_before);
  for (Method& method : model.methods) {
    const bool is_forward = method.schema.name() == "forward";
    if (is_forward) add_default_arguments(method.schema, calibration.examples);
    const Hooks& hooks = pipeline.hooks();
    if (hooks.before_passes) hooks.before_passes(method.schema.name(), method.graph);
    pipeline.run(method.graph, is_forward ? &calibration : nullptr);
    if (hooks.after_passes) hooks.after_passes(method.schema.name(), method.graph);
  }
  std::ranges::set_difference(before, take_stock(model, report.ops_after),
                              std::back_inserter(report.removed_tensors));
}

torch::jit::Module finish_model(Model model, const torch::jit::Module& original, const Config& config,
                                Report& report) {
  detach_from(original, model);
  mark_quantized_outputs(model, original);
  for (Method& method : model.methods) {
    if (config.target == Target::Portable && calls_runtime(method.graph)) {
      fail("the module is already compiled for the cpu target; make the portable module from the original");
    }
    release_owners(method.graph);
    if (config.target == Target::Cpu && is_on_cpu(method.graph))
      compile_parts(method.graph, config.runtime, report);
  }
  torch::jit::Module module = export_module(std::move(model));
  for (const auto& call : original.retrieve_traced_inputs())
    module.store_traced_inputs(call.key(), call.value().vec());
  return module;
}

}  // namespace tracefold
