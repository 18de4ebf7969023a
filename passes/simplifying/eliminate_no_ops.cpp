#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/ops/shape_rules.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/affine.h>
#include <tracefold/passes/common/constants.h>

#include <numeric>
#include <unordered_set>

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

bool is_cast(const Expr& expr) { return expr.op() == Op::Cast || calls_aten(expr, "type_as"); }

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
    case Op::Cast:
      return is_cast(expr) && x.dtype && x.dtype == expr.result()->facts().dtype;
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

// Facts give the dtypes of a call without autocast. Under the caller's autocast, a layer on ATen gives 16 bits, and
// a `.float()` after it does something after all.
class Autocast {
 public:
  Autocast(const Graph& graph, Target target) {
    const std::vector<Expr*> exprs = graph.exprs();
    is_ignored_ = target == Target::Cpu && std::ranges::any_of(exprs, is_compiled);
    if (is_ignored_) return;
    steady_.insert(graph.inputs().begin(), graph.inputs().end());
    for (const Expr* expr : exprs) {
      if (expr->op() == Op::Cast || (keeps_dtype(*expr) && !reaches(*expr)))
        steady_.insert(expr->results().begin(), expr->results().end());
    }
  }

  // Whether it could change the dtype of an operand.
  bool reaches(const Expr& expr) const {
    return !is_ignored_ && std::ranges::any_of(expr.operands(), [&](const Value* operand) {
      const Facts& facts = operand->facts();
      const bool is_exempt = facts.dtype && (facts.dtype == at::kDouble || !facts.is_floating());
      return is_mutable(*operand) && !operand->is_constant() && !is_exempt && !steady_.contains(operand);
    });
  }

 private:
  // The cpu target compiles the code around such layers, and compiled code ignores autocast.
  static bool is_compiled(const Expr* expr) {
    if (!has_trait(*expr, Trait::Layer)) return false;
    const Value& weight = *expr->operand(1);
    return weight.produced_by(Op::Dequantize) != nullptr ||
           (weight.is_constant_tensor() && weight.tensor().is_cpu() && weight.facts().dtype == at::kFloat);
  }

  // Autocast lowers the ops that multiply matrices, and raises many others from 16 bits.
  static bool keeps_dtype(const Expr& expr) {
    if (!expr.blocks().empty() || expr.results().empty()) return false;
    if (has_trait(expr, Trait::View) || expr.op() == Op::Attribute) return true;
    if (expr.result()->facts().dtype != at::kFloat) return false;
    if (expr.callee() != nullptr) return has_trait(expr, Trait::Elementwise);
    return !has_trait(expr, Trait::Layer) && expr.op() != Op::Matmul && expr.op() != Op::Attention &&
           expr.op() != Op::Prelu;
  }

  bool is_ignored_ = false;
  std::unordered_set<const Value*> steady_;
};

class EliminateNoOps final : public Pass {
  std::optional<Autocast> autocast_;

  void prepare(const PassContext& context) override { autocast_.emplace(context.graph, context.config.target); }

  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    if (does_nothing(expr, rewriter)) {
      if (is_cast(expr) && autocast_ && autocast_->reaches(expr))
        return decline("the cast is needed when the caller uses autocast");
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
