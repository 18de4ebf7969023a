#include <tracefold/passes/weights/sources.h>

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>

namespace tracefold {
namespace {

// Appends the expressions that give the value, each after those that it reads.
bool collect_constant_exprs(const Value& value, std::vector<Expr*>& exprs, int& steps_left) {
  Expr* expr = value.producer();
  if (value.is_constant() || std::ranges::count(exprs, expr) > 0) return true;
  if (expr == nullptr || --steps_left < 0 || value.pins().written || expr->op() == Op::Attribute ||
      !expr->blocks().empty() || has_effect(*expr) || (expr->callee() != nullptr && !expr->callee()->is_callable()))
    return false;
  for (const Value* operand : expr->operands()) {
    if (!collect_constant_exprs(*operand, exprs, steps_left)) return false;
  }
  exprs.push_back(expr);
  return true;
}

}  // namespace

std::optional<size_t> weight_slot(const Expr& expr) {
  if (has_weight(expr)) return 1;
  return expr.op() == Op::Embedding ? std::optional<size_t>(0) : std::nullopt;
}

bool is_conversion(const Expr& expr) {
  if (expr.callee() == nullptr) return expr.op() == Op::Cast;
  const Value* device = argument_named(expr, "device");
  const bool moves = device != nullptr && device->constant().isDevice() && !device->constant().toDevice().is_cpu();
  return expr.callee()->is_aten("to _to_copy type_as") && !moves;
}

at::Tensor constant_tensor_of(Value& value) {
  int steps_left = 24;
  std::vector<Expr*> exprs;
  if (!collect_constant_exprs(value, exprs, steps_left)) return {};
  c10::IValue constant = value.constant();
  try {
    if (!exprs.empty()) constant = Interpreter(extract(exprs, {&value}).graph).run({}).front();
  } catch (const c10::Error&) {
    return {};  // It fails at run time too, and ConstantFold reports why.
  }
  const at::Tensor tensor = constant.isTensor() ? constant.toTensor() : at::Tensor();
  const bool is_dense = tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
                        !tensor.is_meta() && !tensor.is_quantized() && tensor.numel() > 0;
  return is_dense ? tensor : at::Tensor();
}

Elements elements_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr(), tensor.sizes().vec(), tensor.strides().vec()};
}

}  // namespace tracefold
