#include <tracefold/core/analysis/ties.h>

#include <tracefold/core/analysis/filters.h>
#include <tracefold/core/analysis/reach.h>
#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>

#include <unordered_set>

namespace tracefold {
namespace {

class Ties {
 public:
  explicit Ties(const Graph& graph)
      : graph_(&graph),
        varies_(graph.value_count()),
        steps_(trace_back(
            graph, [](const Expr& expr) { return is_step(expr) ? expr.operands() : Values(); }, mixes)),
        poles_(trace_back(graph, singular_operands,
                          [](const Expr& expr) { return mixes(expr) || avoids_zero(expr); })) {
    for (const Expr* expr : graph.exprs()) {
      if (suits_winograd(*expr)) batches_.insert(expr->operand(0)->shape().at(0));
    }
    for (const Expr* expr : graph.exprs()) follow(*expr);
  }

  std::vector<const Expr*> watchers() const {
    return trace_back(
        *graph_, [&](const Expr& expr) { return sees_ties(expr) ? expr.operands() : Values(); },
        [&](const Expr& expr) { return is_one_row_for_each_image(expr); });
  }

 private:
  static bool mixes(const Expr& expr) { return has_trait(expr, Trait::Layer) && !counts(expr); }

  static Values singular_operands(const Expr& expr) {
    if (!is_singular(expr)) return {};
    return expr.op() == Op::Div || has_property(expr, Property::Divides) ? Values{expr.operand(1)}
                                                                         : expr.operands();
  }

  static bool avoids_zero(const Expr& expr) {
    constexpr double kLeastEpsilon = 1e-6;
    if (expr.op() == Op::Add) return expr.operand(1)->immediate() >= kLeastEpsilon;
    if (expr.op() == Op::Clamp) return expr.attrs<ClampAttrs>().min >= kLeastEpsilon;
    return expr.op() == Op::Sigmoid || expr.op() == Op::Softmax || expr.op() == Op::Softplus ||
           calls_aten(expr, "exp");
  }

  // As in a classifier's head, which has no pixels left to be equal.
  bool is_one_row_for_each_image(const Expr& expr) const {
    if (!has_trait(expr, Trait::Layer)) return false;
    const Shape& shape = expr.result()->shape();
    if (shape.open || shape.min_rank() < 2 || shape.at(0) == kUnknownDim) return false;
    const bool has_pixels =
        std::ranges::any_of(std::span(shape.dims).subspan(2), [](Dim size) { return size != 1; });
    return !has_pixels && batches_.contains(shape.at(0));
  }

  // What comes out of blocks or of written memory is taken to vary.
  bool varies(const Value& value) const {
    const bool is_of_block = value.producer() == nullptr ? !value.is_constant() && value.block()->owner() != nullptr
                                                         : !value.producer()->blocks().empty();
    return value.facts().is_tensor() && (varies_[value.id()] || is_of_block || value.pins().written);
  }

  // Marks the values that Winograd's rounding can reach.
  void follow(const Expr& expr) {
    const auto is_reached = [&](const Value* operand) { return varies_[operand->id()] || varies(*operand); };
    if (expr.op() == Op::Size || (!suits_winograd(expr) && std::ranges::none_of(expr.operands(), is_reached)))
      return;
    for (const Value* result : expr.results()) varies_[result->id()] = true;
  }

  bool sees_ties(const Expr& expr) const {
    if (has_property(expr, Property::Ranks)) return !expr.results().back()->uses().empty() && !ranks_channels(expr);
    const auto rounded = std::ranges::count_if(expr.operands(), [&](const Value* operand) {
      return varies(*operand) && (operand->facts().is_floating() || !operand->facts().dtype);
    });
    if (is_step(expr)) return rounded > 1 || has_property(expr, Property::Subtracts);
    if (expr.results().empty()) return false;
    const uint32_t id = expr.result()->id();
    return (steps_[id] != nullptr || poles_[id] != nullptr) && contrasts(expr, rounded > 1);
  }

  // Whether equal pixels give a result that is special, such as 0 or 1.
  static bool contrasts(const Expr& expr, bool has_two_operands) {
    if (expr.op() == Op::Conv) return is_edge_filter(expr);
    if (has_property(expr, Property::Subtracts)) return true;
    const auto is_negated = [](const Value* operand) {
      const Expr* product = operand->produced_by(Op::Mul);
      return operand->produced_by(Op::Neg) != nullptr ||
             (product != nullptr && product->operand(1)->immediate().value_or(0) < 0);
    };
    if (expr.op() == Op::Add) return has_two_operands && std::ranges::any_of(expr.operands(), is_negated);
    if (expr.op() == Op::WeightedSum)
      return has_two_operands && expr.attrs<WeightedSumAttrs>().left * expr.attrs<WeightedSumAttrs>().right < 0;
    return has_two_operands &&
           (expr.op() == Op::Sub || expr.op() == Op::Div || has_property(expr, Property::Divides));
  }

  // As a segmenter does: it compares the results of different filters at one pixel.
  static bool ranks_channels(const Expr& rank) {
    const Value* named = argument_named(rank, "dim");
    if (named == nullptr || !named->is_immediate()) return false;
    const auto axis = rank.operand(0)->shape().from_end(named->constant().toInt());
    return axis && is_channel_axis(*rank.operand(0), *axis);
  }

  static bool is_channel_axis(const Value& value, int64_t axis, int steps = 8) {
    const Expr* source = value.producer();
    if (source == nullptr || steps == 0 || value.pins().written) return false;
    if (source->op() == Op::Fused) {
      const Block& block = *source->blocks().front();
      return is_channel_axis(*block.outputs().front(), axis, steps);
    }
    if (has_trait(*source, Trait::Layer)) {
      const int64_t spatial_rank = source->op() == Op::Conv ? std::ssize(source->attrs<ConvAttrs>().stride) : 0;
      return axis == -spatial_rank - 1 && mixes(*source);
    }
    const bool keeps_axes =
        source->op() == Op::Softmax || source->op() == Op::Own || calls_aten(*source, "log_softmax _log_softmax");
    const std::optional<int64_t> before = keeps_axes ? axis : source_axis(*source, axis);
    return before && std::ranges::any_of(data_operands(*source), [&](const Value* operand) {
             return is_channel_axis(*operand, *before, steps - 1);
           });
  }

  const Graph* graph_;
  std::unordered_set<Dim> batches_;
  std::vector<bool> varies_;
  // What reaches a step, or the pole of a singular function, before a layer mixes it.
  std::vector<const Expr*> steps_;
  std::vector<const Expr*> poles_;
};

}  // namespace

std::vector<const Expr*> find_tie_watchers(const Graph& graph) { return Ties(graph).watchers(); }

}  // namespace tracefold
