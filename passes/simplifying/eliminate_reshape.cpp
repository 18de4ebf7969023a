#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/reshapes.h>

namespace tracefold {
namespace {

// Whether `longer` is `shorter` with axes of size 1 before it, or else after it.
bool only_adds_ones(const Shape& shorter, const Shape& longer, bool in_front) {
  if (shorter.open || longer.min_rank() < shorter.min_rank()) return false;
  Ints padded(longer.min_rank(), 1);
  std::ranges::copy(shorter.dims, in_front ? padded.end() - shorter.min_rank() : padded.begin());
  return proven_equal(Shape::of(padded), longer);
}

class EliminateReshape final : public ForwardPass {
  const Pattern x_ = is_any();
  const Pattern other_ = is_any();
  const Pattern inner_ = is_op(Trait::Reshapes, {x_}).shared();
  const Pattern pool_ = is_op(Op::GlobalPool, {x_}).measured();
  const Pattern chain_ = is_op(Trait::Reshapes, {inner_});
  const Pattern flat_pool_ = is_op(Trait::Reshapes, {pool_}).where("flat", flattens_pool);
  const Pattern no_op_ = is_op(Trait::Reshapes, {x_}).where("the same shape", [](const Value& value) {
    return proven_equal(value.shape(), value.producer()->operand(0)->shape());
  });
  const Pattern layer_ = is_layer();
  const Pattern between_ = is_op(Trait::Reshapes, {layer_});
  const Pattern activation_ = is_op(Trait::Activation, {between_});
  const Pattern widened_ = inner_.where("leading axes only", [](const Value& value) {
    return only_adds_ones(value.producer()->operand(0)->shape(), value.shape(), true);
  });

  static bool flattens_pool(const Value& value) {
    const Expr* pool = value.producer()->operand(0)->produced_by(Op::GlobalPool);
    return pool != nullptr && !pool->attrs<GlobalPoolAttrs>().flat &&
           only_adds_ones(value.shape(), pool->result()->shape(), false) &&
           value.shape().min_rank() + pool->attrs<GlobalPoolAttrs>().spatial_rank ==
               pool->result()->shape().min_rank();
  }

  Pattern pattern() const override {
    const auto is_binary = [](const Expr& expr) {
      return has_trait(expr, Trait::Elementwise) && expr.callee() == nullptr && expr.operands().size() == 2;
    };
    return no_op_ | chain_ | flat_pool_ | activation_ | is_expr("arithmetic", is_binary, {widened_, other_}) |
           is_expr("arithmetic", is_binary, {other_, widened_});
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match.has(no_op_)) return rewriter.replace(match.root(), match[x_]);
    if (match.has(chain_)) return merge_chain(match, rewriter);
    if (match.has(flat_pool_)) return flatten_pool(match, rewriter);
    if (match.has(activation_)) return lift_activation(match, rewriter);
    return drop_leading_axes(match, rewriter);
  }

  Outcome merge_chain(const Match& match, Rewriter& rewriter) const {
    Value* merged = reshape_to(match[x_], match.root()->shape(), rewriter);
    if (merged == nullptr && match.root_expr().op() == Op::Reshape) {
      Values operands = match.root_expr().operands();
      operands.front() = match[x_];
      merged = rewriter.create(Op::Reshape, operands);
    }
    return merged != nullptr ? rewriter.replace(match.root(), merged)
                             : decline("the shape that it gives is not known well enough");
  }

  Outcome flatten_pool(const Match& match, Rewriter& rewriter) const {
    const GlobalPoolAttrs flat{match.expr(pool_).attrs<GlobalPoolAttrs>().spatial_rank, true};
    if (!match[x_]->facts().is_floating())
      return decline("the dtype of {} is unknown; an example would help", describe(*match[x_]));
    rewriter.absorb(match.expr(pool_));
    return rewriter.replace(match.root(), rewriter.create(Op::GlobalPool, {match[x_]}, flat));
  }

  // Beside its layer the activation can fuse, and the reshape can meet the next one.
  Outcome lift_activation(const Match& match, Rewriter& rewriter) const {
    Values operands = match.expr(between_).operands();
    operands.front() =
        rewriter.create_at(match.root_expr(), match.root_expr().op(), {match[layer_]}, match.root_expr().attrs());
    return rewriter.replace(match.root(),
                            rewriter.create(match.expr(between_).op(), operands, match.expr(between_).attrs()));
  }

  Outcome drop_leading_axes(const Match& match, Rewriter& rewriter) const {
    const Facts& other = match[other_]->facts();
    const Facts& x = match[x_]->facts();
    if (!other.is_tensor() || other.shape.min_rank() < match[widened_]->shape().min_rank())
      return Outcome::ignored();
    if (x.shape.rank() == 0 && (!x.dtype || x.dtype != other.dtype))
      return decline("without axes the operand would promote differently");
    Values operands = match.root_expr().operands();
    std::ranges::replace(operands, match[widened_], match[x_]);
    if (match[other_] == match[widened_]) return Outcome::ignored();
    rewriter.rebuild(match.root_expr(), operands);
    return rewriter.done();
  }
};

TRACEFOLD_REGISTER_PASS(
    EliminateReshape,
    {.summary = "Merges chains of reshapes, and drops those that a global pool or a broadcast can do",
     .example = "flatten(global_pool(x))  =>  global_pool(x, flat)",
     .numerics = Numerics::Exact,
     .after = {"EliminateNoOps", "ConvToLinear"}});

}  // namespace
}  // namespace tracefold
