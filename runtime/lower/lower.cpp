#include <tracefold/runtime/lower/lower.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>

#include <ATen/ops/empty.h>

namespace tracefold::runtime {
namespace {

bool lower_alone(Builder& builder, const Expr& expr) {
  switch (expr.op()) {
    case Op::List:  // Its reader looks inside.
      return true;
    case Op::Own:  // Nothing in a plan is written twice, and its outputs are copies.
    case Op::Clone:
    case Op::Contiguous:
    case Op::Identity:
      builder.bind_like(*expr.result(), *expr.operand(0));
      return true;
    case Op::Conv:
      return lower_with_onednn(builder, expr);
    case Op::GlobalPool:
      return lower_global_pool(builder, expr);
    case Op::LayerNorm:
      return lower_layer_norm(builder, expr);
    case Op::Softmax:
      return lower_softmax(builder, expr);
    case Op::Concat:
      return lower_concat(builder, expr);
    default:
      return false;
  }
}

void lower_parts(Builder& builder, Parts parts) {
  while (Expr* expr = parts.next()) {
    if (lower_static(builder, *expr)) {
      parts.advance();
    } else if (!lower_on_bytes(builder, parts) && !lower_convolutions(builder, parts) &&
               !lower_linear(builder, parts) && !lower_attention(builder, parts) &&
               !lower_elementwise(builder, parts)) {
      if (!lower_alone(builder, *expr)) lower_with_aten(builder, *expr);
      parts.advance();
    }
  }
}

void lower(Builder& builder, Expr* expr) {
  builder.set_origin(describe(*expr));
  if (expr->op() != Op::Fused) return lower_parts(builder, Parts({&expr, 1}));
  const Block& block = *expr->blocks().front();
  for (size_t i = 0; i < block.inputs().size(); ++i) builder.bind_like(*block.inputs()[i], *expr->operand(i));
  const std::vector<Expr*> exprs = block.exprs();
  lower_parts(builder, Parts(exprs));
  builder.bind_like(*expr->result(), *block.outputs().front());
}

void lower_output(Builder& builder, const Value& output) {
  if (builder.is_static(output) && !builder.static_value(output).isTensor())
    return builder.add_output(builder.static_value(output));
  const View from = builder.view(output);
  const View to = builder.expect_allocation(at::empty(from.sizes, from.dtype));
  builder.add_step("allocate", 0, {to},
                   [to](Frame& frame) { frame.hold(to.buffer, at::empty(to.sizes, to.dtype)); });
  add_copy(builder, from, to);
  builder.add_output(to);
}

}  // namespace

std::shared_ptr<const Plan> make_plan(const Graph& graph, const Weights& weights, const RuntimeConfig& config,
                                      const Stack& inputs) {
  try {
    Builder builder(graph, weights, config, inputs, widened);
    for (Expr* expr : graph.body().exprs()) lower(builder, expr);
    builder.set_origin("output");
    for (const Value* output : graph.outputs()) lower_output(builder, *output);
    return std::make_shared<const Plan>(std::move(builder).finish());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace tracefold::runtime
