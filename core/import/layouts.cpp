// Strides pass from operands to results, so a pin spreads backwards. It ends where the original's layout follows
// from a rule, as a linear layer's result is contiguous whatever it reads. There a copy into that layout is pinned,
// and the layer and all that feeds it stay free.
#include <tracefold/core/import/layouts.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ops/op_info.h>

namespace tracefold {
namespace {

constexpr auto kChannelsLast = at::MemoryFormat::ChannelsLast;

// Nothing unless it is a convolution in two dimensions, on a batch, with a known weight.
std::optional<at::MemoryFormat> weight_format(const Expr& expr) {
  if (expr.op() != Op::Conv || expr.result()->shape().rank() != 4 || expr.attrs<ConvAttrs>().stride.size() != 2)
    return std::nullopt;
  const Expr* read = expr.operand(1)->produced_by(Op::Attribute);
  const bool is_fixed = read != nullptr && !read->attrs<AttributeAttrs>().is_state;
  const Value& weight = *(is_fixed ? read->operand(0) : expr.operand(1));
  return weight.is_constant_tensor() ? std::optional(weight.tensor().suggest_memory_format()) : std::nullopt;
}

// The operands whose memory format the result takes, if they agree. Empty if there is no such rule.
Values format_givers(const Expr& expr) {
  const Op op = expr.op();
  if (weight_format(expr) == at::MemoryFormat::Contiguous || op == Op::BatchNorm || op == Op::MaxPool ||
      op == Op::AvgPool || has_property(expr, Property::PicksNearest) ||
      written_operands(expr) == Values{expr.operand(0)}) {
    return {expr.operand(0)};
  }
  Values givers;
  if (op != Op::Concat && !has_trait(expr, Trait::Elementwise)) return givers;
  std::ranges::copy_if(expr.operands(), std::back_inserter(givers), [](const Value* operand) {
    const Shape& shape = operand->shape();
    return operand->facts().is_tensor() && shape.rank() != 0 && (shape.at(-1) != 1 || shape.at(-2) != 1);
  });
  return givers;
}

class LayoutPinner {
 public:
  explicit LayoutPinner(Graph& graph) : graph_(&graph) {}

  // Unless it `is_exact`, a layer's input is taken to have the usual layout, so that all layers stay free.
  void pin(Value* start, bool is_exact = true) {
    for (pending_ = {start}; !pending_.empty();) {
      Value* value = pending_.pop_back_val();
      if (value->is_constant() || value->pins().layout || !is_mutable(*value)) continue;
      Expr* source = value->producer() != nullptr ? value->producer() : value->block()->owner();
      if (source != nullptr && source->op() == Op::Attribute) continue;
      if (Value* format = source != nullptr && !value->pins().shapeless ? format_of(*source, is_exact) : nullptr) {
        value = insert_copy(value, format);
      } else if (source != nullptr) {
        pending_.append(stride_givers(*source));
      }
      Pins pins = value->pins();
      pins.layout = true;
      Graph::set_pins(value, pins);
    }
  }

 private:
  static Values stride_givers(const Expr& expr) {
    if (has_property(expr, Property::ReadsOnlyOptions)) return {};
    if (has_trait(expr, Trait::View)) return {expr.operand(0)};
    Values givers = expr.results().size() == 1 ? written_operands(expr) : Values();
    if (givers.size() == 1) return givers;
    givers = expr.operands();
    for (const Block* block : expr.blocks()) givers.append(block->outputs());
    return givers;
  }

  // The memory format of the original's result, or null if no rule gives it.
  Value* format_of(Expr& expr, bool is_exact) {
    const Op op = expr.op();
    if (op == Op::Linear || op == Op::Matmul || op == Op::LayerNorm || op == Op::Softmax)
      return graph_->constant(at::MemoryFormat::Contiguous);
    const auto format = weight_format(expr);
    if (!is_exact && has_trait(expr, Trait::Layer))
      return graph_->constant(format.value_or(at::MemoryFormat::Contiguous));
    if (format != at::MemoryFormat::Contiguous) return format ? graph_->constant(*format) : nullptr;

    // It is channels last if its input is, which goes back to an earlier value, often the model's input.
    Value* leader = leader_of(expr.operand(0));
    pending_.push_back(leader);
    const auto call = [&](const std::string& name, Values operands) {
      return graph_->insert(&expr, call_of(*graph_, name, std::move(operands)))->result();
    };
    Value* is_last = call("aten::is_strides_like_format", {leader, graph_->constant(kChannelsLast)});
    return call("aten::mul.int", {call("aten::Int.bool", {is_last}), graph_->constant(kChannelsLast)});
  }

  // The earliest value that is sure to have the same memory format as this one.
  Value* leader_of(Value* value) {
    if (const auto known = leaders_.find(value); known != leaders_.end()) return known->second;
    const Expr* source = value->producer();
    const bool may_follow = source != nullptr && !source->operands().empty() && value->shape().rank() == 4;
    Values leaders = may_follow ? format_givers(*source) : Values();
    for (Value*& giver : leaders) giver = giver->shape().rank() == 4 ? leader_of(giver) : value;
    const bool agree = !leaders.empty() && std::ranges::count(leaders, leaders.front()) == std::ssize(leaders);
    return leaders_[value] = agree ? leaders.front() : value;
  }

  Value* insert_copy(Value* value, Value* format) {
    ExprSpec spec = call_of(*graph_, "aten::clone", {value, format});
    spec.origin = value->producer()->origin();
    Value* copy = graph_->insert(value->producer()->next(), std::move(spec))->result();
    Graph::replace_uses(value, copy, copy->producer());
    Graph::set_pins(copy, value->pins());
    Graph::set_pins(value, {});
    std::ranges::replace(pending_, value, copy);
    leaders_.clear();
    return copy;
  }

  Graph* graph_;
  Values pending_;
  std::unordered_map<const Value*, Value*> leaders_;
};

// ATen's channels-last kernel takes a result of once or twice the input's size for a resize by just that much.
bool resizes_by_layout(const Expr& expr) {
  const auto is_plain = [](double scale) { return scale <= 1 || scale == 2 || scale >= 3; };
  const auto is_plain_scale = [&](const Value* operand) {
    const c10::IValue& known = operand->constant();
    if (known.isDoubleList()) return std::ranges::all_of(known.toDoubleVector(), is_plain);
    if (operand->is_constant()) return !known.isDouble() || is_plain(known.toDouble());
    return operand->facts().type->str().find("float") == std::string::npos;
  };
  return has_property(expr, Property::PicksNearest) && !std::ranges::all_of(expr.operands(), is_plain_scale);
}

// Whether nothing but this expression can see the memory that it reads.
bool reads_private_memory(const Expr& expr) {
  for (const Expr* reader = &expr;;) {
    const Values sources = aliased_operands(*reader);
    if (sources.empty()) return is_fresh(*reader);
    const Expr* producer = sources.front()->producer();
    if (sources.size() > 1 || producer == nullptr || producer->parent() != expr.parent() ||
        producer->results().size() > 1 || count_readers(*sources.front()) > 1) {
      return false;
    }
    reader = producer;
  }
}

}  // namespace

void pin_read_layouts(Graph& graph) {
  LayoutPinner pinner(graph);
  for (const Expr* expr : graph.exprs()) {
    if (has_property(*expr, Property::ReadsLayout) || resizes_by_layout(*expr)) pinner.pin(expr->operand(0));
  }
}

void pin_reshaped_layouts(Graph& graph) {
  LayoutPinner pinner(graph);
  const std::vector<Expr*> exprs = graph.exprs();
  for (const bool written : {true, false}) {
    for (const Expr* expr : exprs) {
      if (!copies_by_layout(*expr)) continue;
      const Pins& pins = expr->result()->pins();
      if ((written ? pins.written : pins.aliased) && !reads_private_memory(*expr) && !is_read_at_once(*expr))
        pinner.pin(expr->result(), /*is_exact=*/written);
    }
  }
}

}  // namespace tracefold
