#include <tracefold/core/ops/opaque_table.h>
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/layer.h>

#include <unordered_map>

namespace tracefold {
namespace {

constexpr size_t kMostValues = 512;

struct Reversal {
  int64_t axis;
  std::optional<int64_t> size;  // A list of indices reverses only an axis of its own length.
};

std::optional<Reversal> as_reversal(const Expr& expr) {
  if (expr.op() == Op::Flip) {
    const Ints& axes = expr.attrs<AxesAttrs>().axes;
    const auto axis = axes.size() == 1 ? expr.operand(0)->shape().from_end(axes.front()) : std::nullopt;
    return axis ? std::optional(Reversal{*axis}) : std::nullopt;
  }
  const auto index = as_axis_index(expr);
  if (!index || !is_real_tensor(*index->indices)) return std::nullopt;
  const auto axis = expr.operand(0)->shape().from_end(index->axis);
  const PerAxis indices = PerAxis::of(index->indices->tensor(), -1);
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (indices[i] != static_cast<double>(indices.size() - 1 - i)) return std::nullopt;
  }
  return axis ? std::optional(Reversal{*axis, indices.size()}) : std::nullopt;
}

bool is_norm_along(const Expr& expr, int64_t axis) {
  return has_trait(expr, Trait::Norm) && expr.result()->shape().from_end(1) == axis;
}

// The connected values that would be held in reverse order. Layers and other reversals bound them.
class Region {
 public:
  Checked<> grow(Value* start, int64_t start_axis) {
    if (const Checked<> added = add(start, start_axis); !added) return added;
    for (size_t next = 0; next < values_.size(); ++next) {  // NOLINT(modernize-loop-convert): the list grows.
      const Value& value = *values_[next];
      if (value.producer() == nullptr) return decline("the reversal would reach {}", describe(value));
      if (const Checked<> crossed = cross(*value.producer(), axes_.at(&value)); !crossed) return crossed;
      for (const Use& use : value.uses()) {
        if (const Checked<> followed = follow(use, axes_.at(&value)); !followed) return followed;
      }
    }
    return {};
  }

  bool removes(const Expr& reversal) const { return !holds(reversal.operand(0)) || !holds(reversal.result()); }

  Outcome apply(Rewriter& rewriter) const {
    for (Expr* expr : exprs_) {
      if (const Checked<> changed = change(*expr, rewriter); !changed) return changed.why();
    }
    return rewriter.done();
  }

 private:
  bool holds(const Value* value) const { return axes_.contains(value); }

  static bool is_border(const Expr& expr, int64_t axis) {
    if (const auto reversal = as_reversal(expr)) return reversal->axis == axis;
    if (expr.op() == Op::Conv) return axis == -std::ssize(expr.attrs<ConvAttrs>().stride) - 1;
    return expr.op() == Op::Linear && axis == -1;
  }

  void note(Expr& expr) {
    if (std::ranges::count(exprs_, &expr) == 0) exprs_.push_back(&expr);
  }

  Checked<> add(Value* value, int64_t axis) {
    if (!value->facts().is_tensor() || value->is_constant()) return {};
    if (value->shape().at(axis) == 1 || (!value->shape().open && -axis > value->shape().min_rank())) return {};
    if (-axis > value->shape().min_rank())
      return decline("the rank of {} is unknown; an example would help", describe(*value));
    if (axes_.size() == kMostValues)
      return decline("the reversal would spread over more than {} values", kMostValues);
    const auto [entry, is_new] = axes_.try_emplace(value, axis);
    if (entry->second != axis) return decline("{} would be reversed along two axes", describe(*value));
    if (is_new) values_.push_back(value);
    return {};
  }

  // A grouped layer reverses its inputs and outputs together, or not at all.
  Checked<> bound(Expr& border, int64_t axis) {
    note(border);
    if (border.op() != Op::Conv || border.attrs<ConvAttrs>().groups == 1) return {};
    const Checked<> added = add(border.operand(0), axis);
    return added ? add(border.result(), axis) : added;
  }

  Checked<> follow(const Use& use, int64_t axis) {
    Expr& reader = *use.reader;
    if (reader.op() == Op::Size) return {};
    if (use.slot == 0 && is_border(reader, axis)) return bound(reader, axis);
    const auto next =
        reader.op() == Op::BatchNorm && is_norm_along(reader, axis) ? axis : result_axis(reader, axis);
    if (!next || reader.results().size() != 1 ||
        (use.slot >= data_operands(reader).size() && !has_trait(reader, Trait::Elementwise))) {
      return decline("the reversal would reach {}", describe(reader));
    }
    return add(reader.result(), *next);
  }

  Checked<> cross(Expr& expr, int64_t axis) {
    if (is_border(expr, axis)) return bound(expr, axis);
    const auto source = is_norm_along(expr, axis) ? axis : source_axis(expr, axis);
    const bool has_unplaced_slopes = expr.op() == Op::Prelu && expr.result()->shape().open;
    if (!source || expr.results().size() != 1 || has_unplaced_slopes)
      return decline("the reversal cannot cross {}", describe(expr));
    note(expr);
    for (Value* operand : data(expr)) {
      if (const Checked<> added = add(operand, *source); !added) return added;
    }
    return {};
  }

  static std::span<Value* const> data(const Expr& expr) {
    return has_trait(expr, Trait::Elementwise) ? expr.operands() : data_operands(expr);
  }

  Checked<> change(Expr& expr, Rewriter& rewriter) const {
    rewriter.touch(expr);
    const int64_t axis = axes_.at(holds(expr.result()) ? expr.result() : expr.operand(0));
    if (!is_border(expr, axis)) return reverse_constants(expr, axis, rewriter);
    if (const auto reversal = as_reversal(expr)) {
      if (reversal->size && !rewriter.assume_size(*expr.operand(0), axis, *reversal->size)) {
        return decline("{} may pick only some of the channels; an example would help", describe(expr));
      }
      if (removes(expr)) rewriter.redirect(expr.result(), expr.operand(0));
      return {};
    }
    const Checked<Layer> layer = Layer::of(expr);
    if (!layer) return layer.why();
    const Checked<Value*> reversed = layer->reversed(holds(layer->input()), holds(expr.result()), rewriter);
    return reversed ? Checked<>() : reversed.why();
  }

  static Checked<> reverse_constants(Expr& expr, int64_t axis, Rewriter& rewriter) {
    Values operands = expr.operands();
    for (size_t slot = 0; slot < operands.size(); ++slot) {
      Value*& operand = operands[slot];
      const bool is_parameter = slot > 0 && is_norm_along(expr, axis);
      if (is_parameter && !operand->is_constant()) return decline("{} is not a constant", describe(*operand));
      if (!operand->is_constant_tensor() || (!is_parameter && slot >= data(expr).size())) continue;
      const int64_t along = is_parameter ? -1 : source_axis(expr, axis).value_or(axis);
      if (operand->shape().at(along) > 1)
        operand = rewriter.constant(operand->tensor().flip(along), operand->name());
    }
    if (operands != expr.operands()) rewriter.rebuild(expr, operands);
    return {};
  }

  std::unordered_map<const Value*, int64_t> axes_;
  Values values_;
  std::vector<Expr*> exprs_;
};

class LiftReverseChannels final : public Pass {
  Outcome visit(Expr& expr, Rewriter& rewriter) override {
    const auto reversal = as_reversal(expr);
    if (!reversal || expr.operand(0)->is_constant()) return Outcome::ignored();
    if (expr.operand(0)->shape().at(reversal->axis) == 1 && reversal->size.value_or(1) == 1) {
      return rewriter.replace(expr.result(), expr.operand(0));
    }
    std::vector<std::string> reasons;
    for (Value* side : {expr.operand(0), expr.result()}) {
      Region region;
      const Checked<> grown = region.grow(side, reversal->axis);
      if (grown && region.removes(expr) && side->shape().at(reversal->axis) != 1) return region.apply(rewriter);
      reasons.push_back(grown ? "it would not disappear" : grown.why().reason);
    }
    return decline("upward, {}; downward, {}", reasons[0], reasons[1]);
  }
};

TRACEFOLD_REGISTER_PASS(LiftReverseChannels,
                        {.summary = "Moves a reversal of channels into the weights of layers, or cancels two",
                         .example = "conv(flip(x, 1) * s, w)  =>  conv(x * flip(s), flip(w))",
                         .required = {"AttrToConstant"},
                         .after = {"ConstantFold", "EliminateNoOps"}});

}  // namespace
}  // namespace tracefold
