#include <tracefold/core/aten/callee.h>
#include <tracefold/core/text/names.h>
#include <tracefold/core/text/text.h>
#include <tracefold/matcher/pattern_pass.h>

namespace tracefold {
namespace {

// One side of a rule: pure calls and sizes that lead to one tensor.
Graph read_side(const Options& options, const std::string& side) try {
  Graph graph = parse(options.get<std::string>(side));
  if (graph.outputs().size() != 1 || !graph.outputs().front()->facts().is_tensor())
    fail("it must return one tensor");
  for (const Expr* expr : graph.exprs()) {
    if (has_effect(*expr) || !expr->blocks().empty() || expr->results().size() != 1 ||
        (!expr->result()->facts().is_tensor() && expr->op() != Op::Size)) {
      fail("{} is not a pure op that makes one tensor", op_name(*expr));
    }
  }
  return graph;
} catch (const Error& error) {
  fail("the {}: {}", side, error.what());
}

// A saved trace holds a Python number as a tensor without axes.
std::optional<double> number_in(const Value& value) {
  const bool is_wrapped = value.is_constant_tensor() && value.shape().rank() == 0 && !value.tensor().is_complex();
  return is_wrapped ? value.tensor().item<double>() : value.immediate();
}

bool is_same_constant(const Value& wanted, const Value& found) {
  if (!found.is_constant()) return false;
  if (number_in(wanted)) return number_in(wanted) == number_in(found);
  if (!wanted.is_constant_tensor() || !found.is_constant_tensor())
    return *wanted.facts().type == *found.facts().type && wanted.constant() == found.constant();
  return wanted.facts().dtype == found.facts().dtype && wanted.tensor().equal(found.tensor().cpu());
}

// Whether all that `wanted` states is proven.
bool is_proven(const Facts& wanted, const Facts& found) {
  if (!found.type->isSubtypeOf(*wanted.type) || (wanted.dtype && wanted.dtype != found.dtype)) return false;
  if (wanted.shape.open ? found.shape.min_rank() < wanted.shape.min_rank()
                        : found.shape.rank() != wanted.shape.rank())
    return false;
  return std::ranges::all_of(std::views::iota(-wanted.shape.min_rank(), 0), [&](int64_t axis) {
    return !is_number(wanted.shape.at(axis)) || wanted.shape.at(axis) == found.shape.at(axis);
  });
}

// A size that the rule reads from a tensor that it also computes with. A model may take it from anywhere else.
bool is_free_size(const Expr& expr) {
  return expr.op() == Op::Size &&
         std::ranges::any_of(expr.operand(0)->uses(), [](const Use& use) { return use.reader->op() != Op::Size; });
}

bool is_size_of(const Value& size, const Value& tensor, int64_t axis) {
  const Dim dim = tensor.shape().at(axis);
  const Expr* read = size.produced_by(Op::Size);
  if (read == nullptr) return is_number(dim) && size.immediate() == static_cast<double>(dim);
  const int64_t other = read->attrs<AxisAttrs>().axis;
  return (read->operand(0) == &tensor && other == axis) || proven_equal(read->operand(0)->shape().at(other), dim);
}

class Rule final : public ForwardPass {
  Graph before_;
  Graph after_;
  std::map<const Value*, Pattern> parts_;

  void prepare(const PassContext& context) override {
    before_ = read_side(context.options, "pattern");
    after_ = read_side(context.options, "replacement");
    if (before_.outputs().front()->producer() == nullptr) fail("the pattern must return the result of an op");
    add_part(*before_.outputs().front());
    for (const Value* input : after_.inputs()) {
      if (!parts_.contains(twin_of(*input))) fail("the pattern does not read %{}", input->name());
    }
  }

  const Value* twin_of(const Value& input) const {
    const auto* twin = std::ranges::find(before_.inputs(), input.name(), &Value::name);
    return twin != before_.inputs().end() ? *twin : nullptr;
  }

  Pattern add_part(const Value& value) {
    if (value.is_constant()) {
      return is_any().where("the rule's constant",
                            [&value](const Value& found) { return is_same_constant(value, found); });
    }
    if (parts_.contains(&value)) return parts_.at(&value);
    const Expr* wanted = value.producer();
    if (wanted == nullptr || is_free_size(*wanted)) return parts_.emplace(&value, is_any()).first->second;
    std::vector<Pattern> operands;
    for (const Value* operand : wanted->operands()) operands.push_back(add_part(*operand));
    const auto is_alike = [wanted](const Expr& found) {
      return found.op() == wanted->op() && found.attrs() == wanted->attrs() &&
             found.operands().size() == wanted->operands().size();
    };
    const Pattern part = is_expr(op_name(*wanted), is_alike, operands);
    return parts_.emplace(&value, wanted->op() == Op::Size ? part.shared() : part).first->second;
  }

  Pattern pattern() const override { return parts_.at(before_.outputs().front()); }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    for (const Value* input : before_.inputs()) {
      const Value* found = parts_.contains(input) ? match[parts_.at(input)] : nullptr;
      if (found != nullptr && !is_proven(input->facts(), found->facts()))
        return decline("{} is not proven to be {}", describe(*found), facts_text(input->facts()));
    }
    for (const Expr* size : before_.exprs()) {
      if (!is_free_size(*size) || !parts_.contains(size->result())) continue;
      const Value& found = *match[parts_.at(size->result())];
      const auto tensor = parts_.find(size->operand(0));
      if (tensor == parts_.end() || !is_size_of(found, *match[tensor->second], size->attrs<AxisAttrs>().axis))
        return decline("{} is not proven to be the rule's size", describe(found));
    }
    std::map<const Value*, Value*> made;
    for (const Value* input : after_.inputs()) made[input] = match[parts_.at(twin_of(*input))];
    const auto copy_of = [&](const Value* value) {
      return value->is_constant() ? rewriter.constant(value->constant()) : made.at(value);
    };
    for (const Expr* expr : after_.exprs()) {
      Values operands;
      std::ranges::transform(expr->operands(), std::back_inserter(operands), copy_of);
      made[expr->result()] = expr->op() == Op::Size
                                 ? rewriter.size_of(operands.front(), expr->attrs<AxisAttrs>().axis)
                                 : rewriter.create(expr->op(), operands, expr->attrs());
    }
    Value* replacement = copy_of(after_.outputs().front());
    if (replacement->facts().contradicts(match.root()->facts())) {
      return decline("it is {}, but the replacement would be {}", facts_text(match.root()->facts()),
                     facts_text(replacement->facts()));
    }
    return rewriter.replace(match.root(), replacement);
  }
};

TRACEFOLD_REGISTER_PASS(
    Rule, {.summary = "Replaces a pattern that the config gives in graph text; list it under a name of your own",
           .example = "pattern  =>  replacement",
           .required = {"AttrToConstant"},
           .enabled = false,
           .options = {{"pattern", std::string(), "A graph whose inputs stand for any values of their types"},
                       {"replacement", std::string(), "A graph whose inputs are those of the pattern, by name"}}});

}  // namespace
}  // namespace tracefold
