#include <tracefold/driver/stages.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/driver/verify/quantized_outputs.h>

#include <set>
#include <unordered_set>

namespace tracefold {
namespace {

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
  explicit Detacher(const Subject& original) {
    for (const at::Tensor& tensor : original.own_tensors()) borrowed_.insert(storage_of(tensor));
    borrowed_.erase(nullptr);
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

}  // namespace

void rewrite_model(Model& model, Pipeline& pipeline, Calibration& calibration, Report& report) {
  const std::set<std::string> before = take_stock(model, report.ops_before);
  for (Method& method : model.methods) {
    const bool is_forward = method.schema.name() == "forward";
    for (Stack& call : is_forward ? calibration.examples : std::span<Stack>())
      call = method.completed(std::move(call));
    const Hooks& hooks = pipeline.hooks();
    if (hooks.before_passes) hooks.before_passes(method.schema.name(), method.graph);
    pipeline.run(method.graph, is_forward ? &calibration : nullptr);
    if (hooks.after_passes) hooks.after_passes(method.schema.name(), method.graph);
  }
  std::ranges::set_difference(before, take_stock(model, report.ops_after),
                              std::back_inserter(report.removed_tensors));
}

std::shared_ptr<const Subject> finish_model(Model model, const Ends& ends, Backend& backend, Report& report) {
  mark_quantized_outputs(model, *ends.original);
  for (Method& method : model.methods) release_owners(method.graph);
  Detacher detach(*ends.original);
  backend.compile(model, std::ref(detach), report);
  for (Method& method : model.methods) {
    for (Value* constant : constant_tensors(method.graph)) {
      const bool is_copied_by_export = constant->uses().front().reader->op() == Op::Attribute;
      if (!is_copied_by_export) method.graph.swap_tensor(constant, detach(constant->tensor()));
    }
  }
  return ends.build(std::move(model));
}

}  // namespace tracefold
