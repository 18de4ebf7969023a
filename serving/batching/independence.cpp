#include <tracefold/serving/batching/independence.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/serving/batching/rows.h>

#include <fmt/format.h>

namespace tracefold::serving {
namespace {

using Obstacle = std::optional<std::string>;

std::string name_with_place(const Expr& expr) {
  return expr.origin().empty() ? op_name(expr) : fmt::format("{} in {}", op_name(expr), describe(expr));
}

class Prover {
 public:
  Obstacle prove(const Graph& graph) {
    for (const Value* input : graph.inputs()) {
      if (Obstacle found = take_input(*input)) return found;
    }
    if (Obstacle found = follow(graph.body())) return found;
    return check_results(graph.outputs());
  }

 private:
  Obstacle take_input(const Value& input) {
    const c10::TypePtr& type = input.facts().type;
    if (!input.facts().is_tensor()) {
      if (type->containedTypes().empty() && type != c10::AnyType::get()) return std::nullopt;
      return fmt::format("{} is of the type {}, and no plain tensor", describe(input), type->repr_str());
    }
    if (input.shape().open)
      return fmt::format("the rank of {} is unknown; optimize the model with an example", describe(input));
    if (input.shape().dims.empty() || is_number(input.shape().dims.front()))
      return fmt::format("{} has no first axis of free size", describe(input));
    uses_.set(&input, {RowUse::Kind::Rows});
    return std::nullopt;
  }

  Obstacle follow(const Block& block) {
    for (const Expr* expr : block.exprs()) {
      if (Obstacle found = expr->op() == Op::If ? follow_branch(*expr) : follow(*expr)) return found;
    }
    return std::nullopt;
  }

  Obstacle follow_branch(const Expr& branch) {
    const RowUse condition = uses_[branch.operand(0)];
    if (raise_in(branch) != nullptr && condition.is(RowUse::Kind::TooMany)) return std::nullopt;
    if (!condition.is(RowUse::Kind::Shared)) return "it decides something by how many rows there are";
    for (const Block* block : branch.blocks()) {
      if (Obstacle found = follow(*block)) return found;
    }
    infer_facts(branch);
    for (size_t i = 0; i < branch.results().size(); ++i) {
      const RowUse use = uses_[branch.blocks().front()->outputs()[i]];
      if (use != uses_[branch.blocks().back()->outputs()[i]]) return "two branches lay out their rows differently";
      uses_.set(branch.results()[i], use);
    }
    return std::nullopt;
  }

  Obstacle follow(const Expr& expr) {
    if (is_call_of(expr, "prim::RaiseException")) return std::nullopt;
    if (expr.op() == Op::Loop) return "it has a loop";
    if (has_effect(expr))
      return name_with_place(expr) + " writes to memory, draws random numbers or is a custom op";
    infer_facts(expr);
    if (uses_.are_shared(expr.operands())) return std::nullopt;
    if (is_container(expr)) {
      uses_.set(expr.result(), {RowUse::Kind::Container});
      return std::nullopt;
    }
    RowProof proof = prove_on_sizes(expr, uses_);
    if (!proof) proof = prove_on_tensors(expr, uses_);
    if (!proof) return fmt::format("nothing proves that {} keeps rows apart", name_with_place(expr));
    for (Value* result : expr.results()) record(*result, *proof);
    return std::nullopt;
  }

  void record(Value& value, const RowResult& proof) {
    const bool is_first = &value == value.producer()->result();
    uses_.set(&value, is_first ? proof.use : proof.use.along(proof.axis_of_others.value_or(proof.use.axis)));
    if (value.facts().is_tensor() && value.shape().open && proof.rank)
      Graph::set_facts(&value, {.dtype = value.facts().dtype, .shape = Shape::of_rank(*proof.rank)});
  }

  Obstacle check_results(const Values& results) const {
    for (const Value* result : results) {
      const RowUse use = uses_[result];
      if (result->producer() != nullptr && is_container(*result->producer())) {
        if (Obstacle found = check_results(result->producer()->operands())) return found;
      } else if (result->facts().is_tensor() ? !use.is(RowUse::Kind::Rows) || use.axis != 0
                                             : !result->is_constant() || is_mutable(*result)) {
        return "it returns something that has not the rows along its first axis";
      }
    }
    return std::nullopt;
  }

  RowUses uses_;
};

}  // namespace

std::optional<Values> elements_of(const Value& list) {
  const Expr* maker = list.produced_by(Op::List);
  return maker != nullptr ? std::optional(maker->operands()) : std::nullopt;
}

std::optional<int64_t> length_of(const Value& list) {
  if (list.is_constant() && list.constant().isList()) return std::ssize(list.constant().toListRef());
  const std::optional<Values> elements = elements_of(list);
  return elements ? std::optional(std::ssize(*elements)) : std::nullopt;
}

std::optional<std::string> why_calls_cannot_join(Graph& graph) { return Prover().prove(graph); }

// The import marks the tensors that are state. A list, a dict or an object is state if a write can reach it.
bool has_state(const Graph& graph) {
  const AliasClasses aliases(graph);
  const auto is_kept = [](const Value* value) {
    return value->is_constant() && !value->facts().is_tensor() && is_mutable(*value);
  };
  const auto reaches_kept = [&](const Value* written) {
    return std::ranges::any_of(aliases.members(*written), is_kept);
  };
  return std::ranges::any_of(graph.exprs(), [&](const Expr* expr) {
    return expr->op() == Op::SetAttribute ||
           (expr->op() == Op::Attribute && expr->attrs<AttributeAttrs>().is_state) ||
           std::ranges::any_of(written_operands(*expr), reaches_kept);
  });
}

}  // namespace tracefold::serving
