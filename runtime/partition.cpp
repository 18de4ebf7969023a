#include <tracefold/runtime/partition.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/strings.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/weights.h>

#include <algorithm>
#include <unordered_set>

namespace tracefold::runtime {
namespace {

// Where the last bit matters, only ATen's own kernels will do.
void keep_sensitive_in_aten(Graph& graph) {
  const auto sensitive_exprs = [&] {
    const Sensitivity sensitivity(graph);
    std::vector<Expr*> exprs = graph.exprs(Nesting::ControlFlow);
    std::erase_if(exprs, [&](const Expr* expr) {
      return expr->results().empty() || sensitivity.jump_after(*expr->result()) == nullptr;
    });
    return exprs;
  };
  for (Expr* expr : sensitive_exprs()) {
    if (expr->op() == Op::Fused) unfuse(graph, expr);
  }
  for (Expr* expr : sensitive_exprs()) {
    if (!has_trait(*expr, Trait::Layer | Trait::View) && !expr->result()->pins().any() && expr->op() != Op::Own)
      spell_out(graph, *expr);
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

bool is_plain(const Value* value) {
  const c10::TypeKind kind = value->facts().type->kind();
  return kind == c10::TypeKind::TensorType || kind == c10::TypeKind::IntType || kind == c10::TypeKind::FloatType ||
         kind == c10::TypeKind::BoolType || kind == c10::TypeKind::NumberType ||
         kind == c10::TypeKind::DeviceObjType;
}

const Expr* local_list(const Value& value) {
  const Expr* list = value.produced_by(Op::List);
  return list != nullptr && is_transient_list(*list) && round_trips(*list) ? list : nullptr;
}

// The operands, with lists replaced by their elements.
Values leaves_of(const Expr& expr) {
  Values leaves;
  for (Value* operand : expr.operands()) {
    const Expr* list = local_list(*operand);
    std::ranges::copy(list != nullptr ? list->operands() : Values{operand}, std::back_inserter(leaves));
  }
  return leaves;
}

bool is_worth_compiling(const Expr* expr) {
  if (expr->op() == Op::Fused) return std::ranges::any_of(expr->blocks().front()->exprs(), is_worth_compiling);
  return is_stored_weight(*expr) || (has_trait(*expr, Trait::Layer) && expr->operand(1)->is_constant() &&
                                     expr->operand(1)->facts().dtype == at::kFloat);
}

class Partitioner {
 public:
  std::vector<std::vector<Expr*>> take() && { return std::move(parts_); }

  void scan(const Block& block) {
    for (Expr* expr : block.exprs()) {
      if (expr->op() == Op::List && local_list(*expr->result()) != nullptr) {
        lists_.push_back(expr);
      } else if (can_join(*expr)) {
        join(expr);
      } else {
        close();
        for (const Block* inner : expr->op() != Op::Fused ? expr->blocks() : std::vector<Block*>()) scan(*inner);
      }
    }
    close();
  }

 private:
  bool is_static(const Value* value) const {
    return value->is_constant() || !value->facts().is_tensor() || static_tensors_.contains(value);
  }

  bool depends_on_data(const Expr& expr, const Values& leaves) const {
    const auto all_static = [&](std::span<Value* const> values) {
      return std::ranges::all_of(values, [&](const Value* value) { return is_static(value); });
    };
    if (all_static(leaves) || reads_only_metadata(expr)) return false;
    if (std::ranges::any_of(expr.results(), [](const Value* result) { return !result->facts().is_tensor(); }))
      return true;
    if (expr.callee() == nullptr || !expr.callee()->is_data_dependent()) return false;
    const auto is_known_index = [&](const Value* index) {
      return is_static(index) || index->facts().dtype == at::kLong;
    };
    return !expr.callee()->is_aten("index") || !std::ranges::all_of(std::span(leaves).subspan(1), is_known_index);
  }

  bool can_join(const Expr& expr) const {
    const bool is_structure = expr.op() == Op::Attribute || (!expr.blocks().empty() && expr.op() != Op::Fused);
    if (is_structure || has_effect(expr) || !round_trips(expr) || !std::ranges::all_of(expr.results(), is_plain))
      return false;
    // A program's results are always new memory, in a layout of its own choosing.
    const auto is_observed = [&](const Value* result) {
      return result->pins().layout || result->pins().shapeless || (result->pins().any() && !is_fresh(expr));
    };
    const Values leaves = leaves_of(expr);
    return std::ranges::none_of(expr.results(), is_observed) && !depends_on_data(expr, leaves) &&
           std::ranges::all_of(leaves, [](const Value* leaf) { return leaf->is_constant() || is_plain(leaf); });
  }

  void join(Expr* expr) {
    if (std::ranges::all_of(leaves_of(*expr), [&](const Value* leaf) { return is_static(leaf); })) {
      static_tensors_.insert(expr->results().begin(), expr->results().end());
    }
    current_.insert(current_.end(), lists_.begin(), lists_.end());
    current_.push_back(expr);
    lists_.clear();
  }

  void close() {
    if (std::ranges::any_of(current_, is_worth_compiling)) parts_.push_back(current_);
    current_.clear();
    lists_.clear();
    static_tensors_.clear();
  }

  std::vector<std::vector<Expr*>> parts_;
  std::vector<Expr*> current_;
  std::vector<Expr*> lists_;                         // Those of the next expression.
  std::unordered_set<const Value*> static_tensors_;  // Made in the current run from sizes and constants alone.
};

}  // namespace

std::vector<std::vector<Expr*>> partition(Graph& graph) {
  keep_sensitive_in_aten(graph);
  localize(graph, is_stored_weight);
  localize(graph, is_transient_list);
  Partitioner partitioner;
  partitioner.scan(graph.body());
  return std::move(partitioner).take();
}

bool reads_only_metadata(const Expr& expr) {
  return expr.op() == Op::Size || has_property(expr, Property::ReadsOnlyShape);
}

}  // namespace tracefold::runtime
