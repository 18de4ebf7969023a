#include <tracefold/core/pass/registry.h>
#include <tracefold/core/pass/rewriter.h>
#include <tracefold/passes/common/fusion.h>
#include <tracefold/passes/common/row_needs.h>

#include <unordered_set>

namespace tracefold {
namespace {

bool is_plain_linear(const Expr& expr) {
  const Expr& layer = first_part(expr);
  if (layer.op() != Op::Linear || layer.operand(1)->facts().dtype != at::kFloat) return false;
  const Value* weight = layer.operand(1);
  if (expr.op() == Op::Fused) {
    const Block& block = *expr.blocks().front();
    if (block.exprs().back()->op() == Op::Needed) return false;
    const size_t input = std::ranges::find(block.inputs(), weight) - block.inputs().begin();
    if (input < block.inputs().size()) weight = expr.operand(input);
  }
  return weight->is_constant() || weight->produced_by(Op::Dequantize) != nullptr ||
         weight->produced_by(Op::Decompress) != nullptr;
}

class SkipUnneededRows final : public Pass {
  void prepare(const PassContext& context) override {
    body_ = &context.graph.body();
    needs_ = RowNeeds(context.graph);
  }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (expr.parent() != body_) return Outcome::ignored();
    earlier_.insert(&expr);
    const std::optional<RowNeed> need = is_plain_linear(expr) ? needs_.of(*expr.result()) : std::nullopt;
    if (!need || need->axes != RowNeed::Axes()) return Outcome::ignored();

    Values operands{expr.result()};
    operands.append(need->masks);
    operands.append(need->weights);
    for (const Value* flags : operands) {
      if (!is_computed(*flags)) return decline("{} picks its rows, but is computed after it", describe(*flags));
    }
    Value* marked = rewriter.create(Op::Needed, std::move(operands),
                                    NeededAttrs{need->first, need->last, std::ssize(need->masks)});
    return rewriter.replace(expr.result(), rewriter.fuse({&expr, marked->producer()}, expr));
  }

  bool is_computed(const Value& value) const {
    return value.producer() != nullptr ? earlier_.contains(value.producer())
                                       : value.is_constant() || value.block() == body_;
  }

  const Block* body_ = nullptr;
  RowNeeds needs_;
  std::unordered_set<const Expr*> earlier_;
};

TRACEFOLD_REGISTER_PASS(SkipUnneededRows,
                        {.summary = "Lets a linear layer skip the tokens that cannot affect the results: padding "
                                    "that every mask removes, and all but those that a head selects",
                         .example = "linear(x) * mask[..., None]  =>  linear+needed(x, mask) * mask[..., None]",
                         .stage = Stage::Fuse,
                         .required = {"AttrToConstant"},
                         .after = {"FuseAttention", "FuseResidual", "FuseRmsNorm", "FuseActivation",
                                   "QuantizeInt8"},
                         .run_once = true,
                         .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
