#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fake_quantize.h>

namespace tracefold {
namespace {

size_t bytes_of(const c10::IValue& constant) {
  return constant.isTensor() && constant.toTensor().defined()
             ? constant.toTensor().numel() * constant.toTensor().itemsize()
             : 0;
}

bool can_be_constant(const Value* value) {
  const c10::TypeKind kind = value->facts().type->kind();
  return kind == c10::TypeKind::TensorType || kind == c10::TypeKind::IntType || kind == c10::TypeKind::FloatType ||
         kind == c10::TypeKind::BoolType || kind == c10::TypeKind::NumberType;
}

// The expression, after the lists that it reads, if all that they read is constant.
std::vector<Expr*> constant_computation(Expr& expr) {
  const bool is_structure = expr.op() == Op::Attribute || expr.op() == Op::Own || !expr.blocks().empty();
  if (is_structure || expr.results().empty() || (expr.callee() != nullptr && !expr.callee()->is_callable()))
    return {};
  std::vector<Expr*> exprs;
  for (const Value* operand : expr.operands()) {
    if (operand->is_constant()) continue;
    Expr* list = operand->produced_by(Op::List);
    if (list == nullptr || !std::ranges::all_of(list->operands(), &Value::is_constant) || !is_transient_list(*list))
      return {};
    exprs.push_back(list);
  }
  if (has_effect(expr) || !std::ranges::all_of(expr.results(), can_be_constant)) return {};
  exprs.push_back(&expr);
  return exprs;
}

class ConstantFold final : public Pass {
  void prepare(const PassContext& context) override {
    most_growth_ = context.options.get<int64_t>("max_growth");
    will_compress_ = context.will_run("CompressQuantizedWeights");
    will_binarize_ = context.will_run("BinarizeWeights");
  }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (expr.op() == Op::Size) {
      const Dim size = expr.operand(0)->shape().at(expr.attrs<AxisAttrs>().axis);
      return is_number(size) ? rewriter.replace(expr.result(), rewriter.constant(size)) : Outcome::ignored();
    }
    // Weights that are stored in fewer bits, or will be, must stay so.
    if (expr.op() == Op::Dequantize || expr.op() == Op::Decompress || (will_compress_ && is_compressible(expr)) ||
        (will_binarize_ && is_binary_weight(expr))) {
      return Outcome::ignored();
    }
    const std::vector<Expr*> exprs = constant_computation(expr);
    if (exprs.empty()) return Outcome::ignored();
    Stack results;
    try {
      results = Interpreter(extract(exprs, expr.results()).graph).run({});
    } catch (const std::exception& error) {
      return decline("it fails when it runs: {}", cause_of(error));
    }

    int64_t growth = 0;
    for (const c10::IValue& result : results) growth += static_cast<int64_t>(bytes_of(result));
    for (const Expr* part : exprs) {
      for (const Value* operand : part->operands())
        growth -= static_cast<int64_t>(2 * bytes_of(operand->constant()));
    }
    if (growth > most_growth_) return decline("its result is far larger than its operands");
    for (size_t i = 0; i < results.size(); ++i) rewriter.redirect(expr.results()[i], rewriter.constant(results[i]));
    return rewriter.done();
  }

  int64_t most_growth_ = 0;
  bool will_compress_ = false;
  bool will_binarize_ = false;
};

TRACEFOLD_REGISTER_PASS(ConstantFold,
                        {.summary = "Evaluates pure expressions of constants, and reads of sizes that are proven",
                         .example = "conv(x, w * g + 1)  =>  conv(x, w')",
                         .numerics = Numerics::Exact,
                         .after = {"AttrToConstant", "EliminateCommonSubexpr"},
                         .options = {{"max_growth", int64_t{1} << 20U,
                                      "How many bytes a result may have beyond twice those of its operands"}}});

}  // namespace
}  // namespace tracefold
