#include <tracefold/core/import/call.h>

#include <tracefold/core/analysis/aliases.h>

#include <cmath>

namespace tracefold {

const c10::IValue& Call::argument(size_t slot) const { return (*this)[slot]->constant(); }

int64_t Call::integer(size_t slot) {
  require(argument(slot).isInt());
  return spoiled_ ? 0 : argument(slot).toInt();
}

double Call::real(size_t slot) {
  const double value = (*this)[slot]->immediate().value_or(NAN);
  require(!std::isnan(value));
  return value;
}

bool Call::flag(size_t slot) {
  require(argument(slot).isBool());
  return !spoiled_ && argument(slot).toBool();
}

std::string Call::text(size_t slot) {
  require(argument(slot).isString());
  return spoiled_ ? "" : argument(slot).toStringRef();
}

Ints Call::integers(size_t slot, size_t length) {
  require(argument(slot).isIntList());
  Ints list = spoiled_ ? Ints() : argument(slot).toIntVector();
  if (length == 0) return list;
  require(list.size() == 1 || list.size() == length);
  list.resize(length, list.empty() ? 1 : list.front());
  return list;
}

Values Call::elements(size_t slot) {
  Values values;
  if (argument(slot).isList()) {
    for (const c10::IValue& element : argument(slot).toListRef()) values.push_back(constant(element));
    return values;
  }
  const Expr* list = (*this)[slot]->produced_by(Op::List);
  require(list != nullptr && is_transient_list(*list));
  return spoiled_ ? values : list->operands();
}

Value* Call::tensor_or_none(size_t slot) {
  Value* value = (*this)[slot];
  if (value->facts().type->kind() == c10::TypeKind::NoneType) return constant({});
  require(value->facts().is_tensor());
  return value;
}

Value* Call::make(Op op, Values operands, Attrs attrs) {
  const Expr* made = make(op, std::move(operands), std::move(attrs), {c10::TensorType::get()});
  return made != nullptr ? made->result() : nullptr;
}

Expr* Call::make(Op op, Values operands, Attrs attrs, std::vector<c10::TypePtr> result_types) {
  if (spoiled_) return nullptr;
  return graph_->insert(expr_,
                        {op, std::move(operands), std::move(attrs), std::move(result_types), expr_->origin()});
}

}  // namespace tracefold
