#include <tracefold/core/import/idle_observers.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/ops/op_info.h>

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace tracefold {
namespace {

// The slots of fused_moving_avg_obs_fake_quant.
constexpr size_t kX = 0;
constexpr size_t kObserves = 1;
constexpr size_t kQuantizes = 2;
constexpr size_t kRunningMin = 3;
constexpr size_t kRunningMax = 4;
constexpr size_t kScale = 5;
constexpr size_t kZeroPoint = 6;
constexpr size_t kMin = 8;
constexpr size_t kMax = 9;
constexpr size_t kAxis = 10;
constexpr size_t kPerChannel = 11;

const Value& first_value(const Value* operand) {
  const Expr* read = operand->produced_by(Op::Attribute);
  return *(read != nullptr && !read->attrs<AttributeAttrs>().is_state ? read->operand(0) : operand);
}

bool is_idle_observer(const Expr& expr) {
  if (!calls_aten(expr, "fused_moving_avg_obs_fake_quant")) return false;
  const auto is_known = [](const Value* operand) { return first_value(operand).is_constant(); };
  return std::all_of(expr.operands().begin() + 1, expr.operands().end(), is_known) &&
         !first_value(expr.operand(kObserves)).tensor().any().item<bool>();
}

// Whether all that reads this buffer is an observer that is off.
bool has_only_idle_readers(const Value& buffer) {
  return std::ranges::all_of(buffer.uses(), [](const Use& use) {
    return use.reader->op() == Op::Attribute ? has_only_idle_readers(*use.reader->result())
                                             : is_idle_observer(*use.reader);
  });
}

// The op derives its scale and zero point from the running range at every call. One call on copies shows them.
void replace_observer(Graph& graph, Expr& expr) {
  Stack arguments{c10::IValue()};
  for (const Value* operand : std::span(expr.operands()).subspan(1))
    arguments.push_back(first_value(operand).constant().deepcopy());
  const bool per_channel = arguments[kPerChannel].toBool();
  if (arguments[kRunningMin].toTensor().numel() == 0 || arguments[kAxis].toInt() < (per_channel ? 0 : -1)) return;
  Ints sizes(per_channel ? arguments[kAxis].toInt() + 1 : 1, 1);
  sizes.back() = arguments[kRunningMin].toTensor().numel();
  sizes.push_back(1);
  arguments[kX] = at::zeros(sizes, arguments[kScale].toTensor().options());
  Stack stack = arguments;
  expr.callee()->call(stack);

  Values operands{expr.operand(kX), graph.constant(arguments[kScale]), graph.constant(arguments[kZeroPoint])};
  if (per_channel) operands.push_back(expr.operand(kAxis));
  operands.append({expr.operand(kMin), expr.operand(kMax)});
  const char* name = per_channel ? "aten::fake_quantize_per_channel_affine"
                                 : "aten::fake_quantize_per_tensor_affine.tensor_qparams";
  ExprSpec spec = arguments[kQuantizes].toTensor().any().item<bool>()
                      ? call_of(graph, name, operands)
                      : call_of(graph, "aten::clone", {expr.operand(kX)});
  spec.origin = expr.origin();
  Graph::replace_uses(expr.result(), graph.insert(&expr, std::move(spec))->result());
  graph.erase(&expr);
}

}  // namespace

void drop_idle_observers(std::span<Graph* const> methods) {
  std::optional<ChangingMemory> changing;
  for (Graph* graph : methods) {
    for (Expr* expr : graph->exprs()) {
      if (!is_idle_observer(*expr)) continue;
      const ChangingMemory& memory = changing ? *changing : changing.emplace(methods);
      const auto is_fixed = [&](size_t flag) { return !memory.holds(first_value(expr->operand(flag))); };
      const auto is_own = [&](size_t buffer) { return has_only_idle_readers(first_value(expr->operand(buffer))); };
      if (is_fixed(kObserves) && is_fixed(kQuantizes) && is_own(kRunningMin) && is_own(kRunningMax))
        replace_observer(*graph, *expr);
    }
  }
}

}  // namespace tracefold
