#include <tracefold/passes/common/scale_region.h>

#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/layer.h>

#include <unordered_map>
#include <unordered_set>

namespace tracefold {
namespace {

// Keeps the work for one root bounded, and so a sweep linear.
constexpr size_t kMostValues = 512;

// Toward producers, the new value is `map(old)`. Toward consumers, the old value is `map(new)`.
struct Factor {
  Affine map;
  bool stretches = false;  // After a flatten: each number covers an equal run of an axis of unknown size.

  bool operator==(const Factor&) const = default;
};

Checked<> check_crosses(const Expr& expr, const Factor& factor) {
  const Commutes law = commutes(expr);
  if (law.scale == Commutes::Scale::None || (factor.stretches && has_trait(expr, Trait::Joins))) {
    return decline("the factor cannot cross {}", describe(expr));
  }
  if (law.scale == Commutes::Scale::Positive && !factor.map.scale.all([](double scale) { return scale > 0; })) {
    return decline("only a positive factor crosses {}", describe(expr));
  }
  if (!law.shift && !factor.map.shift.is(0)) return decline("a shift cannot cross {}", describe(expr));
  return {};
}

Decline mixes_axis(const Expr& expr) {
  return decline("{} mixes or reduces the axis along which the factor varies", describe(expr));
}

// Whether the reshape merges this axis with all that follow it, and leaves those before it alone.
bool flattens_from(const Expr& expr, int64_t axis) {
  const Shape& from = expr.operand(0)->shape();
  const Shape& to = expr.result()->shape();
  const int64_t index = from.min_rank() + axis;
  return has_trait(expr, Trait::Reshapes) && !from.open && to.rank() == index + 1 &&
         std::equal(from.dims.begin(), from.dims.begin() + index, to.dims.begin());
}

// The axis along which a concat's operands have known sizes, if it is one.
std::optional<int64_t> joined_axis(const Expr& expr) {
  if (expr.op() != Op::Concat) return std::nullopt;
  const auto axis = expr.result()->shape().from_end(expr.attrs<AxisAttrs>().axis);
  const auto is_sized = [&](const Value* part) { return part->shape().at(*axis) > 0; };
  return axis && std::ranges::all_of(expr.operands(), is_sized) ? axis : std::nullopt;
}

class Region {
 public:
  Region(Expr& root, Toward toward, Rewriter& rewriter) : root_(&root), toward_(toward), rewriter_(&rewriter) {}

  Outcome run() {
    const Checked<Affine> map = Affine::of(*root_, *rewriter_);
    if (!map) return map.why();
    if (map->is_identity()) return rewriter_->replace(root_->result(), root_->operand(0));
    if (const Checked<> asked = ask(is_backward() ? root_->operand(0) : root_->result(), {*map}); !asked)
      return asked.why();
    if (const Checked<> closed = flood(); !closed) return closed.why();
    if (!vanishes(*root_)) return decline("both its operand and its result would have to carry the factor");
    if (const Checked<> moved = move(); !moved) return moved.why();
    return rewriter_->done();
  }

 private:
  bool is_backward() const { return toward_ == Toward::Producers; }

  bool carries(const Value* value) const {
    const auto found = factors_.find(value);
    return found != factors_.end() && !found->second.map.is_identity();
  }

  // An end that the region has closed around is just one more expression to cross.
  bool vanishes(const Expr& end) const { return !carries(end.operand(0)) || !carries(end.result()); }

  bool applies(const Expr& expr, const Factor& factor) const {
    if (!is_affine(expr) || factor.stretches) return false;
    const Checked<Affine> map = Affine::of(expr, *rewriter_);
    return map && *map == factor.map;
  }

  Checked<> ask(Value* value, Factor factor) {
    const Dim size = value->shape().at(factor.map.axis());
    if (factor.stretches && is_number(size)) factor = {factor.map.stretched_to(size)};
    const auto [entry, is_new] = factors_.try_emplace(value, factor);
    if (!is_new) {
      if (entry->second == factor) return {};
      return decline("{} would need two different factors", describe(*value));
    }
    if (factor.map.is_identity()) return {};
    if (factors_.size() > kMostValues)
      return decline("the factor would spread over more than {} values", kMostValues);
    if (value->facts().dtype != root_->result()->facts().dtype)
      return decline("{} may have another dtype", describe(*value));
    if (!factor.map.is_uniform() && !factor.stretches &&
        !rewriter_->assume_size(*value, factor.map.axis(), factor.map.size())) {
      return decline("{} may be broadcast along the axis of the factor", describe(*value));
    }
    values_.push_back(value);
    return {};
  }

  Checked<> flood() {
    for (size_t next = 0; next < values_.size() || !concats_.empty();) {
      // A concat waits until all that can reach its operands has done so.
      const Checked<> step = next < values_.size() ? visit(*values_[next++]) : cross_next_concat();
      if (!step) return step;
    }
    return {};
  }

  Checked<> visit(const Value& value) {
    const Factor factor = factors_.at(&value);
    for (const Use& use : value.uses()) {
      if (const Checked<> followed = follow_reader(use, factor); !followed) return followed;
    }
    return follow_producer(value, factor);
  }

  Checked<> follow_reader(const Use& use, const Factor& factor) {
    Expr& reader = *use.reader;
    const Value& value = *reader.operand(use.slot);
    if (reader.op() == Op::Size) return {};
    if (is_backward() ? applies(reader, factor) : has_trait(reader, Trait::Layer) && use.slot == 0) {
      (is_backward() ? ends_ : layers_).push_back(&reader);
      return {};
    }
    if (use.slot >= data_operands(reader).size() || commutes(reader).scale == Commutes::Scale::None) {
      if (is_backward()) return decline("{} is also read by {}", describe(value), describe(reader));
      return decline("{} cannot take the factor", describe(reader));
    }
    if (reader.op() == Op::Concat) {
      concats_.emplace_back(&reader, factor);
      return {};
    }
    return cross_down(reader, factor);
  }

  Checked<> cross_down(Expr& expr, const Factor& factor) {
    if (const Checked<> crosses = check_crosses(expr, factor); !crosses) return crosses;
    if (factor.map.is_uniform()) return ask(expr.result(), factor);
    if (const auto axis = result_axis(expr, factor.map.axis()))
      return ask(expr.result(), {factor.map.moved_to(*axis), factor.stretches});
    if (is_backward() || !flattens_from(expr, factor.map.axis())) return mixes_axis(expr);
    flattens_.insert(&expr);
    return ask(expr.result(), {factor.map.moved_to(-1), true});
  }

  // Operands that the factor has not reached keep their value.
  Checked<> cross_next_concat() {
    const auto [concat, reached] = concats_.back();
    concats_.pop_back();
    if (factors_.contains(concat->result())) return {};
    const auto axis = joined_axis(*concat);
    std::vector<double> scales;
    std::vector<double> shifts;
    bool all_agree = true;
    for (const Value* part : concat->operands()) {
      const Factor factor = carries(part) ? factors_.at(part) : Factor{};
      if (!axis || !factor.map.fits(*axis) || factor.stretches) return cross_down(*concat, reached);
      all_agree = all_agree && factor == reached && factor.map.is_uniform();
      for (int64_t i = 0; i < part->shape().at(*axis); ++i) {
        scales.push_back(factor.map.scale[i]);
        shifts.push_back(factor.map.shift[i]);
      }
    }
    return ask(concat->result(), all_agree ? reached : Factor{{{scales, *axis}, {shifts, *axis}}});
  }

  Checked<> follow_producer(const Value& value, const Factor& factor) {
    Expr* producer = value.producer();
    if (producer == nullptr) return decline("{} cannot take the factor", describe(value));
    if (is_backward() ? has_trait(*producer, Trait::Layer) : applies(*producer, factor)) {
      (is_backward() ? layers_ : ends_).push_back(producer);
      return {};
    }
    if (const Checked<> crosses = check_crosses(*producer, factor); !crosses) return crosses;
    rewriter_->touch(*producer);
    if (flattens_.contains(producer)) return {};
    for (Value* sibling : producer->results()) {
      if (producer->op() == Op::Split) {
        if (const Checked<> asked = ask(sibling, factor); !asked) return asked;
      } else if (sibling != producer->result() && !sibling->uses().empty()) {
        return decline("another result of {} is read", describe(*producer));
      }
    }
    return cross_up(*producer, factor);
  }

  Checked<> cross_up(Expr& expr, const Factor& factor) {
    const bool is_cut = !factor.map.is_uniform() && joined_axis(expr) == factor.map.axis();
    const auto axis = factor.map.is_uniform() || is_cut ? factor.map.axis() : source_axis(expr, factor.map.axis());
    if (!axis) return mixes_axis(expr);
    int64_t offset = 0;
    for (size_t slot = 0; slot < data_operands(expr).size(); ++slot) {
      Value* operand = expr.operand(slot);
      Factor part{factor.map.moved_to(*axis), factor.stretches};
      if (is_cut)
        part.map =
            part.map.slice(std::exchange(offset, offset + operand->shape().at(*axis)), operand->shape().at(*axis));
      if (operand->is_constant()) {
        constants_.push_back({&expr, slot, part.map});
      } else if (const Checked<> asked = ask(operand, part); !asked) {
        return asked;
      }
    }
    return {};
  }

  // The result of a layer has been rounded before it is shifted, and ATen's batch norm multiplies before it adds.
  bool shifts_exactly() const {
    return !is_backward() && root_->op() == Op::Add &&
           !std::ranges::all_of(ends_, [](const Expr* end) { return follows_layer(*end); });
  }

  Checked<> move() {
    for (Expr* expr : layers_) {
      const Checked<Layer> layer = Layer::of(*expr);
      if (!layer) return layer.why();
      const Factor& factor = factors_.at(is_backward() ? expr->result() : layer->input());
      const Affine map = factor.stretches ? factor.map.stretched_to(layer->inputs()) : factor.map;
      if (const Checked<> kept = shifts_exactly() ? layer->check_keeps_digits(map.shift) : Checked<>(); !kept)
        return kept;
      const Checked<Value*> rebuilt = is_backward() ? layer->then(map, *rewriter_) : layer->after(map, *rewriter_);
      if (!rebuilt) return rebuilt.why();
    }
    for (Expr* end : ends_) {
      if (vanishes(*end)) rewriter_->redirect(end->result(), end->operand(0));
    }
    return rescale_constants();
  }

  // Those of one expression are neighbours in the list.
  Checked<> rescale_constants() {
    Values operands;
    for (size_t i = 0; i < constants_.size(); ++i) {
      const auto& [expr, slot, map] = constants_[i];
      if (operands.empty()) operands = expr->operands();
      const Checked<at::Tensor> old = read_doubles(*operands[slot]);
      if (!old) return old.why();
      if (!is_backward() && !map.scale.all([](double scale) { return scale != 0; })) {
        return decline("a factor that is zero somewhere cannot cross the constant of {}", describe(*expr));
      }
      const at::Tensor doubles = is_backward() ? old->mul(map.scale.tensor()).add(map.shift.tensor())
                                               : old->sub(map.shift.tensor()).div(map.scale.tensor());
      const at::TensorOptions options = options_for(map.is_uniform() ? *expr : *root_, *root_->result());
      const Checked<Value*> rescaled = make_operand(doubles, options, *rewriter_);
      if (!rescaled) return rescaled.why();
      operands[slot] = *rescaled;
      if (i + 1 == constants_.size() || constants_[i + 1].expr != expr)
        rewriter_->rebuild(*expr, std::exchange(operands, {}));
    }
    return {};
  }

  struct Constant {
    Expr* expr;
    size_t slot;
    Affine map;
  };

  Expr* root_;
  Toward toward_;
  Rewriter* rewriter_;
  std::unordered_map<const Value*, Factor> factors_;
  Values values_;  // Those that carry a factor, in the order in which they were asked.
  std::vector<std::pair<Expr*, Factor>> concats_;
  std::unordered_set<const Expr*> flattens_;
  std::vector<Expr*> layers_;
  std::vector<Expr*> ends_;
  std::vector<Constant> constants_;
};

}  // namespace

Outcome move_into_layers(Expr& root, Toward toward, Rewriter& rewriter) {
  return Region(root, toward, rewriter).run();
}

}  // namespace tracefold
