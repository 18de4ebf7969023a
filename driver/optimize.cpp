#include <tracefold/driver/optimize.h>

#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/ops/op_info.h>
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

// Copies the tensors that lie in the original's memory, which its owner may go on to change. Each is copied once.
class Detacher {
 public:
  explicit Detacher(const torch::jit::Module& original) {
    for (const c10::IValue& attribute : original.attributes()) {
      if (attribute.isTensor()) borrowed_.insert(storage_of(attribute.toTensor()));
    }
  }

  at::Tensor operator()(const at::Tensor& tensor) {
    if (!tensor.defined() || !borrowed_.contains(storage_of(tensor))) return tensor;
    auto& [source, copy] = copies_[tensor.unsafeGetTensorImpl()];
    if (!copy.defined()) copy = (source = tensor).clone();
    return copy;
  }

 private:
  std::unordered_set<const void*> borrowed_;
  std::unordered_map<const void*, std::pair<at::Tensor, at::Tensor>> copies_;
};

void add_default_arguments(const c10::FunctionSchema& schema, std::vector<Stack>& calls) {
  for (Stack& call : calls) {
    while (call.size() + 1 < schema.arguments().size())
      call.push_back(schema.arguments()[call.size() + 1].default_value().value_or(c10::IValue()));
  }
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

torch::jit::Module finish_model(Model model, const torch::jit::Module& original, Backend& backend, Report& report) {
  mark_quantized_outputs(model, original);
  for (Method& method : model.methods) release_owners(method.graph);
  Detacher detach(original);
  backend.compile(model, std::ref(detach), report);
  for (Method& method : model.methods) {
    for (Value* constant : constant_tensors(method.graph)) {
      const bool is_copied_by_export = constant->uses().front().reader->op() == Op::Attribute;
      if (!is_copied_by_export) method.graph.swap_tensor(constant, detach(constant->tensor()));
    }
  }
  torch::jit::Module module = export_module(std::move(model));
  for (const auto& call : original.retrieve_traced_inputs())
    module.store_traced_inputs(call.key(), call.value().vec());
  return module;
}

}  // namespace tracefold
