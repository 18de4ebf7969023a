#include <tracefold/core/pass/calibration.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/int8/grids.h>

namespace tracefold {
namespace {

// It leaves what it found in the graph, as a quantize of each operand that is to be held in 8 bits.
class Calibrate final : public Pass {
  void prepare(const PassContext& context) override {
    if (context.calibration != nullptr) float_layers_ = context.calibration->float_layers;
    grids_ = find_grids(context, IntegerRegion(context.graph, [&](const Expr& expr) {
                          return context.is_kept(expr) || is_over_budget(expr);
                        }));
    is_kept_ = context.is_kept;
  }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (const auto grid = grid_of(&expr);
        grid && !expr.operand(0)->is_constant() && expr.result()->facts().dtype == at::kFloat) {
      rewriter.keeps_rounding();
      return rewriter.replace(expr.result(), rewriter.create(Op::Quantize, {expr.operand(0)}, *grid));
    }
    if (has_trait(expr, Trait::Layer)) {
      if (expr.operand(0)->produced_by(Op::Quantize) != nullptr) return Outcome::ignored();
      if (const Checked<> quantizable = check_quantizable(expr); !quantizable) return quantizable.why();
      if (is_over_budget(expr)) return decline("it stays in float to meet the budget");
      if (is_dynamic(expr) || is_kept_(expr)) grids_[{&expr, 0}] = {};  // The rewriter says why a kept one stays.
      if (!grids_.contains({&expr, 0})) return decline("the range of its input is unknown; examples would help");
    }
    Values operands = expr.operands();
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      if (const auto grid = grids_.find({&expr, slot}); grid != grids_.end())
        operands[slot] = quantized(operands[slot], grid->second, expr, rewriter);
    }
    if (operands == expr.operands()) return Outcome::ignored();
    rewriter.rebuild(expr, operands);
    return rewriter.done();
  }

  bool is_over_budget(const Expr& expr) const {
    return has_trait(expr, Trait::Layer) && float_layers_.contains(describe(expr));
  }

  // All readers share one quantize, unless the rewrite that made it was undone or the value may change.
  Value* quantized(Value* value, const QuantizeAttrs& grid, Expr& reader, Rewriter& rewriter) {
    if (value->produced_by(Op::Quantize) != nullptr) return value;
    Value*& known = quantized_[{value, grid.is_dynamic()}];
    if (known == nullptr || known->producer()->parent() == nullptr || value->pins().written)
      known = rewriter.create_at(reader, Op::Quantize, {value}, grid);
    return known;
  }

  std::set<std::string> float_layers_;
  std::function<bool(const Expr&)> is_kept_;
  std::map<std::pair<const Expr*, size_t>, QuantizeAttrs> grids_;
  std::map<std::pair<const Value*, bool>, Value*> quantized_;
};

TRACEFOLD_REGISTER_PASS(
    Calibrate,
    {.summary = "Finds the range of each value in and between layers, and rounds the value to 8 bits",
     .example = "conv(relu(x))  =>  conv(quantize(relu(x)))",
     .stage = Stage::Quantize,
     .numerics = Numerics::Lossy,
     .required = {"AttrToConstant"},
     .after = {"FuseAttention", "SwapConcatRelu", "VersionConvBias"},
     .run_once = true,
     .options = {
         {"method", std::string("mse"),
          R"(How a range is chosen: "minmax", "percentile", or "mse" for the least squared error)"},
         {"percentile", 99.99, "The share of a value's elements, in percent, that each end of such a range keeps"},
         {"preserve_sparsity", false, "Make a range that spans 0 symmetric, with the zero point 128"}}});

}  // namespace
}  // namespace tracefold
