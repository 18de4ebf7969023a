#include <tracefold/core/aten/speller.h>

#include <tracefold/core/aten/spell_out.h>

namespace tracefold {

Value* Speller::call(const std::string& name, const std::vector<Argument>& arguments) {
  Values operands;
  for (const Argument& given : arguments) {
    operands.push_back(given.value != nullptr ? given.value : graph_->constant(given.constant));
  }
  ExprSpec spec = call_of(*graph_, name, std::move(operands));
  spec.origin = expr_->origin();
  return graph_->insert(expr_, std::move(spec))->result();
}

Value* Speller::activation(const std::string& name, const std::vector<Argument>& arguments) {
  return call(in_place_ ? name + "_" : name, arguments);
}

Value* Speller::list(std::span<Value* const> elements, const c10::TypePtr& type) {
  return emit(Op::List, {elements.begin(), elements.end()}, {}, {c10::ListType::create(type)})->result();
}

Expr* Speller::emit(Op op, Values operands, Attrs attributes, std::vector<c10::TypePtr> types) {
  return graph_->insert(expr_, {op, std::move(operands), std::move(attributes), std::move(types), expr_->origin()});
}

}  // namespace tracefold
