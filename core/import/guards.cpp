#include <tracefold/core/import/guards.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/text/names.h>

namespace tracefold {
namespace {

// It tells our guards from a model's own checks, whose messages must stay.
constexpr std::string_view kMarker = " has the wrong ";

const Expr* call_to(const Expr* expr, std::string_view name) {
  return expr != nullptr && expr->callee() != nullptr && expr->callee()->qualified_name() == name ? expr : nullptr;
}

bool is_integer(const Value& value) { return value.is_constant() && value.constant().isInt(); }

bool is_read_by(const Value& value, const auto& test) {
  return std::ranges::any_of(value.uses(), [&](const Use& use) { return use.slot == 0 && test(*use.reader); });
}

bool raises_our_error(const Expr& branch) {
  const Expr* raise = raise_in(branch);
  if (raise == nullptr) return false;
  const c10::IValue& message = raise->operand(0)->constant();
  return message.isString() && message.toStringRef().find(kMarker) != std::string::npos;
}

// What it says about a tensor that the property has this value. Sizes are checked after the rank.
std::optional<Facts> facts_from(const Expr& property, int64_t value) {
  constexpr int64_t kHighestRank = 64;
  Facts facts = property.operand(0)->facts();
  if (call_to(&property, "prim::dtype") != nullptr && value < static_cast<int64_t>(c10::ScalarType::Undefined)) {
    facts.dtype = static_cast<c10::ScalarType>(value);
  } else if (call_to(&property, "aten::dim") != nullptr && value <= kHighestRank) {
    if (facts.shape.rank() != value) facts.shape = Shape::of_rank(value);
  } else {
    const bool is_size = call_to(&property, "aten::size.int") != nullptr && is_integer(*property.operand(1));
    const auto index = is_size ? facts.shape.index_of(property.operand(1)->constant().toInt()) : std::nullopt;
    if (!index) return std::nullopt;
    facts.shape.dims[*index] = value;
  }
  return facts;
}

bool learn_from(Graph& graph, Expr& branch) {
  Expr* test = raises_our_error(branch) ? branch.operand(0)->producer() : nullptr;
  if (call_to(test, "aten::ne.int") == nullptr || !is_integer(*test->operand(1))) return false;
  Expr* property = test->operand(0)->producer();
  const int64_t value = test->operand(1)->constant().toInt();
  if (property == nullptr || property->operands().empty() || value < 0) return false;
  Value* input = property->operand(0);
  if (std::ranges::count(graph.inputs(), input) == 0 || !input->facts().is_tensor() || input->pins().shapeless)
    return false;
  const std::optional<Facts> facts = facts_from(*property, value);
  if (!facts || facts->contradicts(input->facts())) return false;

  Graph::set_facts(input, *facts);
  graph.erase(&branch);
  for (Expr* part : {test, property}) {
    if (part->result()->uses().empty()) graph.erase(part);
  }
  return true;
}

}  // namespace

void raise_if(Graph& graph, Expr* before, Value* condition, const std::string& message) {
  Expr* branch = graph.insert(before, {Op::If, {condition}, {}, {}});
  const Values arguments{graph.constant(message), graph.constant("builtins.RuntimeError")};
  graph.append(graph.add_block(branch), call_of(graph, "prim::RaiseException", arguments));
  graph.add_block(branch);
}

void insert_guards(Graph& graph, Expr* before, Value* tensor, const Facts& facts, const std::string& name) {
  const auto call = [&](const std::string& op, Values operands) {
    return graph.insert(before, call_of(graph, op, std::move(operands)))->result();
  };
  const auto require = [&](Value* property, int64_t expected, std::string_view what) {
    raise_if(
        graph, before, call("aten::ne.int", {property, graph.constant(expected)}),
        fmt::format("{}{}{}: this module was made for {}; pass that, or make it again for inputs like this one",
                    name, kMarker, what, facts_text(facts)));
  };
  if (!facts.is_tensor()) return;
  if (facts.dtype) require(call("prim::dtype", {tensor}), static_cast<int64_t>(*facts.dtype), "dtype");
  if (const auto rank = facts.shape.rank()) require(call("aten::dim", {tensor}), *rank, "rank");
  for (int64_t axis = -facts.shape.min_rank(); axis < 0; ++axis) {
    if (is_number(facts.shape.at(axis)))
      require(call("aten::size.int", {tensor, graph.constant(axis)}), facts.shape.at(axis), "shape");
  }
}

void guard_inputs(Graph& graph) {
  const std::vector<Expr*> exprs = graph.body().exprs();
  Expr* first = exprs.empty() ? graph.body().terminator() : exprs.front();
  for (Value* input : graph.inputs()) insert_guards(graph, first, input, input->facts(), input->name());
}

const Expr* raise_in(const Expr& branch) {
  if (branch.op() != Op::If || !branch.results().empty() || branch.blocks().size() != 2 ||
      !branch.blocks()[1]->exprs().empty())
    return nullptr;
  const std::vector<Expr*> taken = branch.blocks()[0]->exprs();
  return taken.size() == 1 ? call_to(taken.front(), "prim::RaiseException") : nullptr;
}

bool is_guarded_up_to(const Value& size, int64_t limit) {
  const auto always_raises = [](const Expr& branch) {
    return raise_in(branch) != nullptr && branch.parent()->owner() == nullptr;
  };
  const auto raises_unless = [&](const Expr& negation) {
    return call_to(&negation, "aten::__not__") != nullptr && is_read_by(*negation.result(), always_raises);
  };
  return is_read_by(size, [&](const Expr& test) {
    return call_to(&test, "aten::le.int") != nullptr && is_integer(*test.operand(1)) &&
           test.operand(1)->constant().toInt() <= limit && is_read_by(*test.result(), raises_unless);
  });
}

void learn_from_guards(Graph& graph) {
  for (Expr* expr : graph.body().exprs()) {
    if (has_effect(*expr) && !learn_from(graph, *expr)) return;
  }
}

}  // namespace tracefold
