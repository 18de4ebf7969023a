#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/shape_rules.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/affine.h>
#include <tracefold/passes/common/constants.h>

#include <numeric>

namespace tracefold {
namespace {

bool all_are(const Ints& list, int64_t n) { return std::ranges::count(list, n) == std::ssize(list); }

bool is_read_only_by(const Value& value, const auto& test) {
  return std::ranges::all_of(value.uses(),
                             [&](const Use& use) { return use.reader->op() == Op::Size || test(*use.reader); });
}

bool has_neutral_constant(const Expr& expr) {
  const double neutral = expr.op() == Op::Mul ? 1 : 0;
  const Value& constant = *expr.operand(1);
  return is_affine(expr) && (constant.immediate() == neutral ||
                             (is_real_tensor(constant) && constant.tensor().eq(neutral).all().item<bool>()));
}

// The sizes of a split's pieces. Empty unless it is proven to succeed, since it also checks the size of its
// operand.
Ints proven_sizes(const Expr& split) {
  return rules::piece_sizes(split, split.operand(0)->shape().at(split.attrs<SplitAttrs>().axis));
}

// Whether its result is its first operand.
bool does_nothing(const Expr& expr, Rewriter& rewriter) {
  if (expr.operands().empty() || expr.results().size() != 1) return false;
  const Facts& x = expr.operand(0)->facts();
  switch (expr.op()) {
    case Op::Identity:
    case Op::Clone:
      return true;
    case Op::Split:
      return expr.attrs<SplitAttrs>().chunks == 1 || proven_sizes(expr).size() == 1;
    case Op::Contiguous:
      return is_read_only_by(*expr.result(),
                             [](const Expr& reader) { return has_trait(reader, Trait::Reshapes | Trait::Layer); });
    case Op::Concat:
      return expr.operands().size() == 1;
    case Op::MaxPool:
    case Op::AvgPool: {
      const auto& pool = expr.attrs<PoolAttrs>();
      return all_are(pool.kernel, 1) && all_are(pool.stride, 1) && all_are(pool.padding, 0);
    }
    case Op::Slice: {
      const auto [axis, start, end, step] = expr.attrs<SliceAttrs>();
      return start == 0 && step == 1 &&
             (end == kToTheEnd || (is_number(x.shape.at(axis)) && end >= x.shape.at(axis)));
    }
    case Op::Pad:
      return all_are(expr.attrs<PadAttrs>().amounts, 0);
    case Op::Add:
    case Op::Mul:
      return has_neutral_constant(expr) && Affine::of(expr, rewriter);
    case Op::Opaque:
      if (!expr.callee()->is_aten("type_as")) return false;
      [[fallthrough]];
    case Op::Cast:
      return x.dtype && x.dtype == expr.result()->facts().dtype;
    default:
      return false;
  }
}

// The axis of the operand that each axis of the result comes from; empty unless it permutes and the rank is known.
Ints permutation(const Expr* expr) {
  if (expr == nullptr || (expr->op() != Op::Permute && expr->op() != Op::Transpose)) return {};
  Ints axes;
  const int64_t rank = expr->result()->shape().rank().value_or(0);
  for (int64_t axis = -rank; axis < 0; ++axis) {
    const auto source = source_axis(*expr, axis);
    if (!source) return {};
    axes.push_back(*source + rank);
  }
  return axes;
}

Outcome simplify_permute(const Expr& expr, Ints axes, Rewriter& rewriter) {
  Value* x = expr.operand(0);
  const Ints before = permutation(x->producer());
  if (before.size() == axes.size()) {
    for (int64_t& axis : axes) axis = before[axis];
    x = x->producer()->operand(0);
  }
  if (std::ranges::is_sorted(axes)) return rewriter.replace(expr.result(), x);
  return x == expr.operand(0) ? Outcome::ignored()
                              : rewriter.replace(expr.result(), rewriter.create(Op::Permute, {x}, AxesAttrs{axes}));
}

Outcome split_to_slice(const Expr& split, Rewriter& rewriter) {
  const auto is_read = [](const Value* piece) { return !piece->uses().empty(); };
  if (std::ranges::count_if(split.results(), is_read) != 1) return Outcome::ignored();
  const int64_t piece = std::ranges::find_if(split.results(), is_read) - split.results().begin();
  const auto& attrs = split.attrs<SplitAttrs>();

  const Ints sizes = proven_sizes(split);
  if (sizes.empty())
    return decline("whether its pieces fit depends on the input, and a slice would not check that");
  const int64_t start = std::reduce(sizes.begin(), sizes.begin() + piece);
  const SliceAttrs slice{attrs.axis, start, start + sizes.at(piece)};
  return rewriter.replace(split.results()[piece], rewriter.create(Op::Slice, {split.operand(0)}, slice));
}

class EliminateNoOps final : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (does_nothing(expr, rewriter)) {
      // The caller would get the view itself, whose elements may overlap.
      const Expr* source = expr.operand(0)->producer();
      const bool copies_view =
          !has_trait(expr, Trait::View) && source != nullptr && has_trait(*source, Trait::View);
      if (copies_view &&
          !is_read_only_by(*expr.result(), [](const Expr& reader) { return reader.op() != Op::Own; }))
        return Outcome::ignored();
      return rewriter.replace(expr.result(), expr.operand(0));
    }
    if (Ints axes = permutation(&expr); !axes.empty()) return simplify_permute(expr, std::move(axes), rewriter);
    return expr.op() == Op::Split ? split_to_slice(expr, rewriter) : Outcome::ignored();
  }
};

TRACEFOLD_REGISTER_PASS(
    EliminateNoOps,
    {.summary =
         "Drops ops that change nothing, merges permutes, and turns a split with one piece read into a slice",
     .example = "dropout(x)[:, :] * 1  =>  x",
     .numerics = Numerics::Exact,
     .after = {"NormElemWise"}});

}  // namespace
}  // namespace tracefold
