#include <tracefold/core/ops/op_info.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/graph.h>
#include <tracefold/core/ops/shape_rules.h>
#include <tracefold/core/support/error.h>

#include <fmt/ranges.h>

#include <algorithm>

namespace tracefold {
namespace {

bool has_whole_lists(const Attrs& attrs) {
  const auto positive = [](const Ints& list) { return std::ranges::all_of(list, [](int64_t n) { return n > 0; }); };
  const auto sized = [](size_t size, const auto&... lists) { return size > 0 && ((lists.size() == size) && ...); };
  if (const auto* conv = std::get_if<ConvAttrs>(&attrs)) {
    return sized(conv->stride.size(), conv->pad_begin, conv->pad_end, conv->dilation, conv->output_padding) &&
           positive(conv->stride) && positive(conv->dilation) && conv->groups > 0;
  }
  if (const auto* pool = std::get_if<PoolAttrs>(&attrs)) {
    return sized(pool->kernel.size(), pool->stride, pool->padding, pool->dilation) && positive(pool->stride);
  }
  if (const auto* pool = std::get_if<GlobalPoolAttrs>(&attrs))
    return pool->spatial_rank > 0 && pool->spatial_rank <= 3;
  if (const auto* grid = std::get_if<QuantizeAttrs>(&attrs)) {
    return grid->scale >= 0 && grid->zero_point >= 0 && grid->zero_point <= grid->max && grid->max <= UINT8_MAX;
  }
  if (const auto* stored = std::get_if<DecompressAttrs>(&attrs))
    return stored->columns > 0 && (stored->bits == 16 || stored->bits == 8 || stored->bits == 4);
  if (const auto* needed = std::get_if<NeededAttrs>(&attrs)) return needed->first >= 0 && needed->last >= 0;
  if (const auto* pad = std::get_if<PadAttrs>(&attrs)) return pad->amounts.size() % 2 == 0;
  if (const auto* slice = std::get_if<SliceAttrs>(&attrs)) return slice->step > 0;
  return true;
}

bool may_drop_out(const Expr& expr) {
  const auto is_off = [&](std::string_view name) {
    const Value* setting = argument_named(expr, name);
    return setting != nullptr && setting->is_constant() && !setting->constant().toScalar().toBool();
  };
  return has_property(expr, Property::RandomInTraining) && !is_off("dropout_p") && !is_off("dropout") &&
         !is_off("train");
}

void infer_fused(const Expr& expr) {
  if (expr.blocks().empty()) return;  // Still being built.
  const Block& block = *expr.blocks().front();
  for (size_t i = 0; i < block.inputs().size(); ++i) Graph::set_facts(block.inputs()[i], expr.operand(i)->facts());
  for (const Expr* inner : block.exprs()) infer_facts(*inner);
  Graph::set_facts(expr.result(), block.outputs().front()->facts());
}

// A result comes from either branch, or from a loop's last round or from before its first.
void infer_control_flow(const Expr& expr) {
  const bool is_loop = expr.op() == Op::Loop;
  const size_t count = expr.results().size();
  if (expr.blocks().size() != (is_loop ? 1 : 2)) return;  // Still being built.
  const Values& first = is_loop ? expr.operands() : expr.blocks().front()->outputs();
  const Values& second = expr.blocks().back()->outputs();
  for (size_t i = 0; i < count; ++i) {
    const Facts& one = first[first.size() - count + i]->facts();
    if (expr.results()[i]->facts().is_tensor() && one.is_tensor())
      Graph::set_facts(expr.results()[i], rules::shared_facts(one, second[second.size() - count + i]->facts()));
  }
}

}  // namespace

const OpInfo& info(Op op) { return core_ops()[static_cast<size_t>(op)]; }

const OpInfo& info(const Expr& expr) { return expr.callee() != nullptr ? expr.callee()->info() : info(expr.op()); }

bool has_trait(const Expr& expr, Trait trait) {
  return (static_cast<unsigned>(info(expr).traits) & static_cast<unsigned>(trait)) != 0;
}

Commutes commutes(const Expr& expr) {
  return info(expr).commutes != nullptr ? info(expr).commutes(expr) : Commutes{};
}

std::span<Value* const> data_operands(const Expr& expr) {
  const std::span all(expr.operands());
  return has_trait(expr, Trait::Joins) || all.empty() ? all : all.first(1);
}

std::optional<int64_t> source_axis(const Expr& expr, int64_t axis) {
  if (has_trait(expr, Trait::Elementwise)) return axis;
  return info(expr).source_axis != nullptr ? info(expr).source_axis(expr, axis) : std::nullopt;
}

std::optional<int64_t> result_axis(const Expr& expr, int64_t axis) {
  if (expr.results().empty()) return std::nullopt;
  for (int64_t candidate = std::min(axis, -expr.result()->shape().min_rank()); candidate < 0; ++candidate) {
    if (source_axis(expr, candidate) == axis) return candidate;
  }
  return std::nullopt;
}

bool is_call_of(const Expr& expr, std::string_view name) {
  return expr.callee() != nullptr && expr.callee()->name() == name;
}

bool calls_aten(const Expr& expr, std::string_view names) {
  return expr.callee() != nullptr && expr.callee()->is_aten(names);
}

bool is_container(const Expr& expr) {
  return expr.op() == Op::List || expr.op() == Op::Tuple || expr.op() == Op::Dict;
}

bool updates_statistics(const Expr& expr) {
  if (!has_property(expr, Property::UpdatesStatistics)) return false;
  const Value& training = *expr.operand(5);
  return !expr.operand(3)->is_none() && (!training.is_constant() || training.constant().toBool());
}

bool has_effect(const Expr& expr) {
  switch (expr.op()) {
    case Op::Return:
    case Op::SetAttribute:
      return true;
    default:
      if (expr.callee() != nullptr)
        return expr.callee()->has_effect() || updates_statistics(expr) || may_drop_out(expr);
      return std::ranges::any_of(expr.blocks(), [](const Block* block) {
        return std::ranges::any_of(block->exprs(), [](const Expr* inner) { return has_effect(*inner); });
      });
  }
}

void check_signature(const Expr& expr) {
  const OpInfo& row = info(expr.op());
  if (expr.attrs().index() != row.attrs.index() || !has_whole_lists(expr.attrs()) ||
      (std::holds_alternative<OpaqueAttrs>(expr.attrs()) && expr.callee() == nullptr)) {
    fail("{} has attributes that do not fit it", row.name);
  }
  const auto given = static_cast<int>(expr.operands().size());
  const int expected = expr.callee() != nullptr ? expr.callee()->operand_count() : row.operands;
  if (expected >= 0 ? given != expected : given < -expected - 1) {
    fail("{} takes {}{} operands, not {}", op_name(expr), expected < 0 ? "at least " : "",
         expected < 0 ? -expected - 1 : expected, given);
  }
  if (row.infer != nullptr && expr.results().size() != 1) fail("{} has one result", row.name);
}

void infer_facts(const Expr& expr) {
  if (expr.op() == Op::Fused) return infer_fused(expr);
  if (expr.op() == Op::If || expr.op() == Op::Loop) return infer_control_flow(expr);
  if (expr.op() == Op::Split) {
    for (size_t i = 0; i < expr.results().size(); ++i) Graph::set_facts(expr.results()[i], rules::split(expr, i));
    return;
  }
  const auto infer = info(expr).infer;
  if (infer != nullptr && !expr.results().empty() && expr.result()->facts().is_tensor()) {
    Facts facts = infer(expr);
    facts.type = c10::TensorType::get();
    Graph::set_facts(expr.result(), std::move(facts));
  }
}

void infer_facts(const Graph& graph) {
  for (const Expr* expr : graph.exprs(Nesting::ControlFlow)) infer_facts(*expr);
}

std::string op_name(const Expr& expr) {
  if (expr.callee() != nullptr) return expr.callee()->name();
  if (expr.op() == Op::Clamp && expr.attrs<ClampAttrs>() == ClampAttrs{}) return "relu";
  if (expr.op() != Op::Fused || expr.blocks().empty()) return std::string(info(expr).name);
  std::vector<std::string> names;
  for (const Expr* inner : expr.blocks().front()->exprs()) names.push_back(op_name(*inner));
  return fmt::to_string(fmt::join(names, "+"));
}

std::string describe(const Expr& expr) {
  if (expr.op() == Op::Return) return "the caller";
  if (expr.op() == Op::Own) return expr.result()->pins().written ? "an in-place write" : "the caller";
  if (expr.op() == Op::Attribute) return expr.attrs<AttributeAttrs>().path;
  return expr.origin().empty() ? op_name(expr) : expr.origin().path();
}

std::string describe(const Value& value) {
  if (value.producer() != nullptr) return "the output of " + describe(*value.producer());
  if (value.is_constant()) return value.name().empty() ? "a constant" : value.name();
  return value.name().empty() ? "an input" : "the input " + value.name();
}

}  // namespace tracefold
