#include <tracefold/core/analysis/sensitivity.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/strings.h>

namespace tracefold {
namespace {

constexpr std::string_view kSteps =
    "floor ceil round trunc fix frac sign sgn signbit fmod remainder floor_divide floordiv __floordiv__ eq ne lt "
    "le gt "
    "ge less less_equal greater greater_equal not_equal equal isclose allclose isin Int IntImplicit Bool item "
    "ScalarImplicit is_nonzero nonzero nonzero_numpy count_nonzero any all logical_not logical_and logical_or "
    "logical_xor bucketize searchsorted histc heaviside threshold hardshrink unique_consecutive unique_dim "
    "_unique2 "
    "arange fake_quantize_per_tensor_affine fake_quantize_per_channel_affine fused_moving_avg_obs_fake_quant "
    "_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine quantize_per_tensor "
    "quantize_per_channel";

// A layer's own rounding already differs from kernel to kernel, so a grid after it has no exact ties to protect.
bool follows_layer(const Expr& expr) {
  constexpr int kMostSteps = 8;
  const Expr* source = &expr;
  for (int step = 0; step < kMostSteps && source != nullptr && !source->operands().empty(); ++step) {
    if (has_trait(*source, Trait::Layer) || source->op() == Op::Fused) return true;
    source = source->operand(0)->producer();
  }
  return false;
}

bool is_step(const Expr& expr) {
  if (expr.op() == Op::Threshold) return true;
  if (expr.op() == Op::FakeQuantize) return !follows_layer(expr);
  if (expr.op() == Op::Cast) return !expr.result()->facts().is_floating();
  const Callee* callee = expr.callee();
  if (callee == nullptr || !callee->name().starts_with("aten::")) return false;
  std::string_view name = std::string_view(callee->name()).substr(std::string_view("aten::").size());
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  if (is_among(name, "to type_as copy index_put"))
    return !expr.results().empty() && !expr.result()->facts().is_floating();
  if (is_among(name, "div divide")) return expr.operands().size() > 2 && !expr.operand(2)->is_none();
  return is_among(name, kSteps);
}

// The values whose rounding shows in this one.
Values feeders(const Value& value) {
  const Expr* expr = value.producer() != nullptr || value.is_constant() ? value.producer() : value.block()->owner();
  if (expr == nullptr || expr->op() == Op::Size || has_trait(*expr, Trait::Layer)) return {};
  if (expr->op() == Op::Fused) {
    const Block& block = *expr->blocks().front();
    if (value.producer() != nullptr) return block.outputs();
    return {expr->operand(std::ranges::find(block.inputs(), &value) - block.inputs().begin())};
  }
  Values values = expr->operands();
  for (const Block* block : expr->blocks())
    values.insert(values.end(), block->outputs().begin(), block->outputs().end());
  return values;
}

}  // namespace

Sensitivity::Sensitivity(const Graph& graph) : jumps_(graph.value_count()) {
  Values pending;
  const auto mark = [&](const Values& values, const Expr* jump) {
    for (Value* value : values) {
      if (value->is_constant() || jumps_[value->id()] != nullptr) continue;
      jumps_[value->id()] = jump;
      pending.push_back(value);
    }
  };
  Values stored;  // What writes put into memory; any written value may hold it.
  for (const Expr* expr : graph.exprs()) {
    if (is_step(*expr)) mark(expr->operands(), expr);
    if (!written_operands(*expr).empty())
      stored.insert(stored.end(), expr->operands().begin(), expr->operands().end());
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    mark(feeders(*value), jumps_[value->id()]);
    if (value->pins().written) mark(std::exchange(stored, {}), jumps_[value->id()]);
  }
}

void Sensitivity::inherit(const Value& from, const Value& to) {
  const Expr* jump = jump_after(from);
  if (jump == nullptr || to.is_constant()) return;
  if (to.id() >= jumps_.size()) jumps_.resize(to.id() + 1);
  jumps_[to.id()] = jump;
}

}  // namespace tracefold
