#pragma once

#include <tracefold/core/aten/properties.h>
#include <tracefold/core/ir/op.h>

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <any>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tracefold {

class Expr;
class Value;
struct OpInfo;

using Stack = std::vector<c10::IValue>;

/// What an opaque expression calls: an ATen op, a user's custom op, or an operation that only a front end has.
class Callee {
 public:
  using Function = std::function<void(Stack&)>;
  using Resolver = std::shared_ptr<const Callee> (*)(const std::string& name, const std::string& overload);

  /// An operation outside ATen's dispatcher that can be called.
  Callee(c10::FunctionSchema schema, Function function);
  /// An operation that only its front end can run. `prototype` is that front end's way to make it again.
  /// With a `function`, the interpreter can run it too.
  Callee(std::string name, std::any prototype, bool has_effect, Function function = {});

  /// Looks up `aten::add.Tensor` in the dispatcher, then asks the resolver. Null if neither knows it.
  static std::shared_ptr<const Callee> find(const std::string& qualified_name);
  /// Like `find`, but throws an Error.
  static std::shared_ptr<const Callee> get(const std::string& qualified_name);
  static void set_resolver(Resolver resolver_to_use);

  /// Without the overload.
  const std::string& name() const { return name_; }
  std::string qualified_name() const;
  /// Whether it is `aten::X` for one of the space-separated names.
  bool is_aten(std::string_view names) const;
  const c10::FunctionSchema* schema() const { return schema_ ? &*schema_ : nullptr; }
  const std::any& prototype() const { return prototype_; }
  const OpInfo& info() const { return *info_; }
  /// The core op that a call of it is, or `Op::Opaque`.
  Op op() const { return op_; }
  bool has(Property property) const { return properties_.test(static_cast<size_t>(property)); }
  /// Negative if it takes any number.
  int operand_count() const { return schema_ ? static_cast<int>(schema_->arguments().size()) : -1; }

  bool is_callable() const { return static_cast<bool>(function_); }
  /// Replaces the arguments on the stack by the results.
  void call(Stack& stack) const;

  /// It writes, draws random numbers, or may do anything at all, whatever its operands are.
  bool has_effect() const { return has_effect_; }
  bool writes(size_t slot) const;
  /// Whether a result, or a container among the operands, may come to share memory with this operand.
  bool may_alias(size_t slot) const;

  /// It may change the shape or strides of a tensor that it writes.
  bool reshapes_in_place() const { return reshapes_in_place_; }

 private:
  static std::shared_ptr<const Callee> from_dispatcher(const std::string& name, const std::string& overload);

  std::string name_;
  std::optional<c10::FunctionSchema> schema_;
  Function function_;
  std::any prototype_;
  const OpInfo* info_;
  Op op_ = Op::Opaque;
  Properties properties_;
  bool has_effect_ = false;
  bool declares_aliases_ = false;

  bool reshapes_in_place_ = false;
};

/// False unless the expression is opaque.
bool has_property(const Expr& expr, Property property);
/// The operand that the callee's schema calls so, or null.
Value* argument_named(const Expr& expr, std::string_view name);

}  // namespace tracefold
