#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>
#include <tracefold/matcher/pattern_node.h>

namespace tracefold {
namespace {

Pattern allowing(PatternNode node, PatternNode::OutsideReaders readers) {
  node.outside_readers = readers;
  return Pattern(std::move(node));
}

std::string with_article(std::string_view noun) {
  return fmt::format("{} {}", std::string_view("aeiou").find(noun.front()) != std::string_view::npos ? "an" : "a",
                     noun);
}

std::string_view noun_for(Trait trait) {
  switch (trait) {
    case Trait::Layer:
      return "convolution or linear layer";
    case Trait::Activation:
      return "activation";
    case Trait::Reshapes:
      return "reshape";
    case Trait::Sums:
      return "sum";
    default:
      return "op of the right kind";
  }
}

}  // namespace

Pattern::Pattern(PatternNode node) : node_(std::make_shared<const PatternNode>(std::move(node))) {}

Pattern Pattern::where(std::string description, std::function<bool(const Value&)> test) const {
  PatternNode node = *node_;
  node.tests.push_back({std::move(description), std::move(test)});
  return Pattern(std::move(node));
}

Pattern Pattern::shared() const { return allowing(*node_, PatternNode::OutsideReaders::Any); }

Pattern Pattern::measured() const { return allowing(*node_, PatternNode::OutsideReaders::OfSize); }

Pattern Pattern::optional() const {
  if (node_->kind != PatternNode::Kind::Expression || node_->children.empty())
    fail("only an op with an operand can be optional");
  return *this | node_->children.front();
}

Pattern is_any() { return Pattern({}); }

Pattern is_var() {
  return is_any().where("a variable", [](const Value& value) { return !value.is_constant(); });
}

Pattern is_const() {
  return is_any().where("a constant",
                        [](const Value& value) { return value.is_immediate() || value.is_constant_tensor(); });
}

Pattern is_immediate() { return is_any().where("a constant number", &Value::is_immediate); }

Pattern is_none() { return is_any().where("absent", &Value::is_none); }

Pattern is_expr(std::string description, std::function<bool(const Expr&)> test, std::vector<Pattern> operands) {
  auto is_result = [test = std::move(test)](const Value& value) {
    return value.producer() != nullptr && test(*value.producer());
  };
  return Pattern({PatternNode::Kind::Expression,
                  {{"from " + std::move(description), std::move(is_result)}},
                  std::move(operands)});
}

Pattern is_op(Op op, std::vector<Pattern> operands) {
  return is_expr(
      with_article(info(op).name), [op](const Expr& expr) { return expr.op() == op; }, std::move(operands));
}

Pattern is_op(Trait trait, std::vector<Pattern> operands) {
  return is_expr(
      with_article(noun_for(trait)), [trait](const Expr& expr) { return has_trait(expr, trait); },
      std::move(operands));
}

Pattern is_op(const std::string& callee, std::vector<Pattern> operands) {
  const auto calls = [callee](const Expr& expr) { return is_call_of(expr, callee); };
  return is_expr(callee, calls, std::move(operands));
}

Pattern is_layer(std::vector<Pattern> operands) { return is_op(Trait::Layer, std::move(operands)).measured(); }

Pattern operator|(const Pattern& first, const Pattern& second) {
  return Pattern({.kind = PatternNode::Kind::Alternatives, .children = {first, second}});
}

Pattern operator+(const Pattern& left, const Pattern& right) { return is_op(Op::Add, {left, right}); }
Pattern operator-(const Pattern& left, const Pattern& right) { return is_op(Op::Sub, {left, right}); }
Pattern operator*(const Pattern& left, const Pattern& right) { return is_op(Op::Mul, {left, right}); }
Pattern operator/(const Pattern& left, const Pattern& right) { return is_op(Op::Div, {left, right}); }
Pattern operator-(const Pattern& operand) { return is_op(Op::Neg, {operand}); }

}  // namespace tracefold
