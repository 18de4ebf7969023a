#pragma once

#include <tracefold/core/ir/expr.h>
#include <tracefold/core/ops/op_info.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace tracefold {

struct PatternNode;

/// Describes a value and, through its producers, a piece of graph. Patterns are written as formulas:
///
///     const Pattern x = is_var(), factor = is_const();
///     const Pattern scaled = x * factor | is_op(Op::Neg, {x});
///
/// Every pattern captures: `match[factor]` is the value that it stood for. Used twice, it must stand for the same
/// value twice. The operands of commutative ops match in either order. A matched expression other than the root
/// must have no reader outside the match.
class Pattern {
 public:
  explicit Pattern(PatternNode node);

  /// Adds a test of the value. `description` completes "x is not ...", for the message of a failed match.
  Pattern where(std::string description, std::function<bool(const Value&)> test) const;

  /// Adds a test of the producer's attributes.
  template <class T>
  Pattern with(std::string description, std::function<bool(const T&)> test) const {
    return where(std::move(description), [test = std::move(test)](const Value& value) {
      const T* attrs = value.producer() != nullptr ? std::get_if<T>(&value.producer()->attrs()) : nullptr;
      return attrs != nullptr && test(*attrs);
    });
  }

  /// Allows readers outside the match.
  Pattern shared() const;
  /// Allows readers outside the match that take only the size.
  Pattern measured() const;
  /// This op, or its first operand's pattern alone. `match.has(...)` on this pattern tells which it was.
  Pattern optional() const;

  const PatternNode& node() const { return *node_; }

 private:
  std::shared_ptr<const PatternNode> node_;
};

/// Any value.
Pattern is_any();
/// A value that is not a constant.
Pattern is_var();
/// A constant tensor or number.
Pattern is_const();
/// A constant number.
Pattern is_immediate();
/// The constant none, which stands for an absent operand.
Pattern is_none();

/// The result of an op. Operands past those given are free.
Pattern is_op(Op op, std::vector<Pattern> operands = {});
/// The result of any op with this trait.
Pattern is_op(Trait trait, std::vector<Pattern> operands = {});
/// The result of an op that is not a core op, by its name without overload, such as `aten::exp`.
Pattern is_op(const std::string& callee, std::vector<Pattern> operands = {});
/// The result of any expression that passes the test.
Pattern is_expr(std::string description, std::function<bool(const Expr&)> test, std::vector<Pattern> operands = {});
/// A convolution or a linear, whose size may be read outside the match.
Pattern is_layer(std::vector<Pattern> operands = {});

/// Either; the left one is tried first.
Pattern operator|(const Pattern& first, const Pattern& second);

Pattern operator+(const Pattern& left, const Pattern& right);
Pattern operator-(const Pattern& left, const Pattern& right);
Pattern operator*(const Pattern& left, const Pattern& right);
Pattern operator/(const Pattern& left, const Pattern& right);
Pattern operator-(const Pattern& operand);

}  // namespace tracefold
