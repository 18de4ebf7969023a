#include <tracefold/runtime/partition.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/weights/layer_shape.h>
#include <tracefold/runtime/weights/stored_weights.h>

#include <ATen/core/dispatch/Dispatcher.h>

namespace tracefold::runtime {
namespace {

// Where the last bit matters, only ATen's own kernels will do.
void keep_sensitive_in_aten(Graph& graph) {
  const auto sensitive_exprs = [&] {
    const Sensitivity sensitivity(graph);
    std::vector<Expr*> exprs = graph.exprs(Nesting::ControlFlow);
    std::erase_if(exprs, [&](const Expr* expr) {
      return expr->results().empty() || sensitivity.discontinuity_after(*expr->result()) == nullptr;
    });
    return exprs;
  };
  for (Expr* expr : sensitive_exprs()) {
    if (expr->op() == Op::Fused) unfuse(graph, expr);
  }
  for (Expr* expr : sensitive_exprs()) {
    if (!has_weight(*expr) && !has_trait(*expr, Trait::View) && expr->op() != Op::Own) spell_out(graph, *expr);
  }
}

// Gives each reader of a list or of stored integers a copy just before it, so that no border comes between them.
void localize(Graph& graph, bool (*is_local)(const Expr&)) {
  for (Expr* expr : graph.exprs(Nesting::ControlFlow)) {
    if (!is_local(*expr) || expr->result()->pins().any()) continue;
    for (const Use use : Uses(expr->result()->uses())) {
      Graph::set_operand(use.reader, use.slot,
                         graph.insert(use.reader, ExprSpec::like(*expr, expr->operands()))->result());
    }
    graph.erase(expr);
  }
}

// A container only refers to its elements, so it can as well be made just before its one reader.
void sink_containers(Graph& graph) {
  const std::vector<Expr*> exprs = graph.exprs(Nesting::ControlFlow);
  for (Expr* expr : exprs | std::views::reverse) {
    if (!is_container(*expr) || expr->result()->uses().size() != 1) continue;
    Expr* reader = expr->result()->uses().front().reader;
    if (reader->parent() != expr->parent() || reader == expr->next()) continue;
    Value* moved = graph.insert(reader, ExprSpec::like(*expr, expr->operands()))->result();
    Graph::set_pins(moved, expr->result()->pins());
    Graph::replace_uses(expr->result(), moved);
    graph.erase(expr);
  }
}

// A branch that does nothing but raise an error with a fixed message.
bool is_guard(const Expr& expr) {
  const auto only_raises = [](const Block* block) {
    return std::ranges::all_of(block->exprs(), [](const Expr* inner) {
      return is_call_of(*inner, "prim::RaiseException") && round_trips(*inner) &&
             std::ranges::all_of(inner->operands(), &Value::is_constant);
    });
  };
  return expr.op() == Op::If && expr.results().empty() && std::ranges::all_of(expr.blocks(), only_raises);
}

// An effect outside ATen's dispatcher may need TorchScript's interpreter, as a warning does.
bool needs_torchscript(const Expr& expr) {
  if (expr.op() == Op::Attribute || expr.op() == Op::SetAttribute || is_container(expr) || !round_trips(expr))
    return true;
  if (expr.callee() == nullptr) return !expr.blocks().empty() && expr.op() != Op::Fused && !is_guard(expr);
  return has_effect(expr) && !c10::Dispatcher::singleton().findSchema(expr.callee()->schema()->operator_name());
}

// A program knows a tensor by its sizes and strides, so it cannot follow one that is reshaped in place.
bool can_join(const Expr& expr) {
  const auto is_shapeless = [](const Value* value) { return value->pins().shapeless; };
  return !needs_torchscript(expr) && std::ranges::none_of(expr.results(), is_shapeless) &&
         std::ranges::none_of(written_operands(expr), is_shapeless);
}

bool is_worth_compiling(const Expr* expr) {
  if (expr->op() == Op::Fused) return std::ranges::any_of(expr->blocks().front()->exprs(), is_worth_compiling);
  if (expr->op() == Op::Attention || expr->op() == Op::Matmul) return expr->result()->facts().dtype == at::kFloat;
  if (has_property(*expr, Property::Multiplies)) return !lowerings_for(*expr).empty() && !has_effect(*expr);
  return is_stored_weight(*expr) || (has_weight(*expr) && is_plain_float(*expr->operand(1)));
}

class Partitioner {
 public:
  std::vector<std::vector<Expr*>> take() && { return std::move(parts_); }

  void scan(const Block& block) {
    for (Expr* expr : block.exprs()) {
      if (is_transient_list(*expr) && expr->result()->uses().size() == 1 && round_trips(*expr) &&
          can_join(*expr->result()->uses().front().reader)) {
        lists_.push_back(expr);
      } else if (can_join(*expr)) {
        lists_.push_back(expr);
        current_.insert(current_.end(), lists_.begin(), lists_.end());
        made_.insert(expr);
        lists_.clear();
      } else if (!can_go_first(*expr)) {
        close();
        for (const Block* inner : expr->op() != Op::Fused ? expr->blocks() : std::vector<Block*>()) scan(*inner);
      }
    }
    close();
  }

 private:
  // A program is called in the place of its last expression, so what does not depend on it need not end it. That
  // is how the reads of a model's buffers come to stand before it.
  bool can_go_first(const Expr& expr) const {
    const auto depends = [&](const Value* operand) {
      return made_.contains(operand->producer()) || (operand->pins().written && !is_container(expr));
    };
    return expr.blocks().empty() && !has_effect(expr) && std::ranges::none_of(expr.operands(), depends);
  }

  void close() {
    if (std::ranges::any_of(current_, is_worth_compiling)) parts_.push_back(current_);
    current_.clear();
    made_.clear();
  }

  std::vector<std::vector<Expr*>> parts_;
  std::vector<Expr*> current_;
  std::unordered_set<const Expr*> made_;  // The same, without the lists.
  std::vector<Expr*> lists_;              // Those of the next expression.
};

}  // namespace

std::vector<std::vector<Expr*>> partition(Graph& graph) {
  keep_sensitive_in_aten(graph);
  localize(graph, is_stored_weight);
  localize(graph, is_transient_list);
  sink_containers(graph);
  Partitioner partitioner;
  partitioner.scan(graph.body());
  return std::move(partitioner).take();
}

}  // namespace tracefold::runtime
