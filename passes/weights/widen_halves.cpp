// Each product in 16 bits becomes one in float32 and a cast of its result. An op that reads such a cast takes what
// was cast instead, so the casts move on until they reach an output, a write, or an op that must stay as it is.
#include <tracefold/core/ops/op_info.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/weights/sources.h>

namespace tracefold {
namespace {

bool has_halves(const Value* value) { return is_half(value->facts().dtype); }

bool is_half_product(const Expr* expr) {
  const bool multiplies = weight_slot(*expr) || expr->op() == Op::Matmul || expr->op() == Op::Attention;
  return multiplies && has_halves(expr->result());
}

// The float32 value of which it is only a rounded copy, or null.
Value* before_rounding(const Value* value) {
  if (!has_halves(value) || value->pins().any() || value->producer() == nullptr ||
      !is_conversion(*value->producer()))
    return nullptr;
  Value* source = value->producer()->operand(0);
  return source->facts().dtype == at::kFloat && !source->pins().written ? source : nullptr;
}

// Whether it means the same for wider operands. Some ops take their bounds from the dtype.
bool can_widen(const Expr& expr) {
  const auto is_float = [](const Value* value) { return has_halves(value) || value->facts().dtype == at::kFloat; };
  const auto is_known = [](const Value* value) { return !value->facts().is_tensor() || value->facts().dtype; };
  const bool depends_on_dtype = calls_aten(expr, "nan_to_num nextafter");
  return expr.op() != Op::Own && expr.blocks().empty() && !expr.results().empty() && !has_effect(expr) &&
         !depends_on_dtype && std::ranges::all_of(expr.results(), is_float) &&
         std::ranges::all_of(expr.operands(), is_known);
}

class WidenHalves final : public Pass {
  void prepare(const PassContext& context) override {
    keeps_weights_in_halves_ = context.config.precision == Precision::Fp32;
  }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (is_half_product(&expr)) return widen_product(expr, rewriter);
    if (std::ranges::none_of(expr.operands(), before_rounding)) return Outcome::ignored();
    if (expr.op() == Op::Size) {
      rewriter.keeps_rounding();
      return rewriter.replace(expr.result(), rewriter.rebuild(expr, {before_rounding(expr.operand(0))}));
    }
    if (!can_widen(expr)) return Outcome::ignored();
    // A model that converts to 16 bits and straight back means to round.
    if (is_conversion(expr))
      return roundings_.contains(expr.operand(0)) ? replace(expr, {before_rounding(expr.operand(0))}, rewriter)
                                                  : Outcome::ignored();
    Values operands = expr.operands();
    for (Value*& operand : operands) operand = has_halves(operand) ? widened(operand, rewriter) : operand;
    return replace(expr, rewriter.copy(expr, operands), rewriter);
  }

  Outcome widen_product(Expr& expr, Rewriter& rewriter) {
    Values operands = expr.operands();
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      Value*& operand = operands[slot];
      const bool is_unknown = operand->facts().is_tensor() && !operand->facts().dtype && expr.callee() == nullptr;
      if (is_unknown && slot == 3) return decline("the dtype of its mask is unknown");
      if (operand->is_constant_tensor() && !operand->tensor().is_cpu()) return decline("it is not on the CPU");
      if (slot == weight_slot(expr) && expr.op() != Op::Conv) {
        operand = stored(operand, rewriter);
      } else if (has_halves(operand) || is_unknown) {
        operand = widened(operand, rewriter);
      }
    }
    return replace(expr, rewriter.copy(expr, operands), rewriter);
  }

  Outcome replace(const Expr& expr, const Values& wide, Rewriter& rewriter) {
    if (std::ranges::any_of(
            wide, [](const Value* value) { return value == nullptr || value->facts().dtype != at::kFloat; }))
      return Outcome::ignored();
    for (size_t i = 0; i < wide.size(); ++i) {
      Value* result = expr.results()[i];
      const CastAttrs back{result->facts().dtype.value_or(at::kFloat)};
      rewriter.redirect(result, has_halves(result)
                                    ? *roundings_.insert(rewriter.create(Op::Cast, {wide[i]}, back)).first
                                    : wide[i]);
    }
    return rewriter.done();
  }

  Value* widened(Value* value, Rewriter& rewriter) {
    if (Value* source = before_rounding(value)) return source;
    const at::Tensor tensor = value->is_constant() ? constant_tensor_of(*value) : at::Tensor();
    if (!tensor.defined()) return rewriter.create(Op::Cast, {value}, CastAttrs{at::kFloat});
    Value*& known = constants_[value];
    return known != nullptr ? known : (known = rewriter.constant(tensor.to(at::kFloat), value->name()));
  }

  // A matrix stays in 16 bits, and tied ones stay one.
  Value* stored(Value* weight, Rewriter& rewriter) {
    const bool may_stay = keeps_weights_in_halves_ && has_halves(weight) && before_rounding(weight) == nullptr;
    const at::Tensor matrix = may_stay ? constant_tensor_of(*weight) : at::Tensor();
    if (!matrix.defined() || matrix.dim() != 2) return widened(weight, rewriter);
    Value*& known = matrices_[elements_of(matrix)];
    if (known == nullptr) known = rewriter.constant(matrix, weight->name());
    Value* none = rewriter.constant({});
    return rewriter.create(Op::Decompress, {known, none, none},
                           DecompressAttrs{.columns = matrix.size(1), .exact = true});
  }

  bool keeps_weights_in_halves_ = true;
  std::unordered_set<Value*> roundings_;  // The casts that this pass made.
  std::unordered_map<const Value*, Value*> constants_;
  std::map<Elements, Value*> matrices_;
};

TRACEFOLD_REGISTER_PASS(
    WidenHalves,
    {.summary =
         "For the cpu target, computes a bfloat16 or float16 model in float32, and keeps its matrices in 16 bits",
     .example = "relu(linear(x, w))  =>  cast(relu(linear(cast(x), decompress(w))))",
     .stage = Stage::Prepare,
     .required = {"AttrToConstant"},
     .after = {"RecognizeQuantized"},
     .run_once = true,
     .condition = [](const Graph& graph, const Config& config) {
       return config.target == Target::Cpu &&
              std::ranges::any_of(graph.exprs(Nesting::ControlFlow), is_half_product);
     }});

}  // namespace
}  // namespace tracefold
