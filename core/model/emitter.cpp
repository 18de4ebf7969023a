#include <tracefold/core/model/emitter.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

#include <cmath>

namespace tracefold {
namespace {

bool is_real(const Value* value) { return value->facts().type->kind() == c10::TypeKind::FloatType; }

// TorchScript's op for numbers of the first one's type. On constants it runs at once.
Value* call_on_numbers(const Emitter& emitter, const std::string& name, const Values& numbers) {
  const std::string overloaded = name + "." + numbers.front()->facts().type->str();
  Expr* expr = emitter.call(Callee::find(overloaded) != nullptr ? overloaded : name, numbers);
  if (!std::ranges::all_of(expr->operands(), &Value::is_constant)) return expr->result();
  Stack stack;
  for (const Value* number : expr->operands()) stack.push_back(number->constant());
  expr->callee()->call(stack);
  emitter.graph->erase(expr);
  return emitter.constant(stack.front());
}

Value* choose(const Emitter& emitter, const Values& operands) {
  if (operands.size() != 3 || *operands[1]->facts().type != *operands[2]->facts().type)
    fail("a choice between sizes needs a condition and two numbers of one type");
  Expr* branch = emitter.emit(Op::If, {operands[0]}, {operands[1]->facts().type});
  for (Value* outcome : {operands[1], operands[2]})
    Graph::add_operand(emitter.inside(branch).block->terminator(), outcome);
  return branch->result();
}

// Python rounds the exact product x * 10^digits. What the computed product lost decides the ties that only it has.
Value* round_to_digits(const Emitter& emitter, Value* x, const Value& digits) {
  constexpr int64_t kMostDigits = 11;  // Up to here, a power of ten times half of x's bits is exact.
  const int64_t count = digits.is_constant() && digits.constant().isInt() ? digits.constant().toInt() : -1;
  if (count < 0 || count > kMostDigits) fail("round takes a fixed number of digits, from 0 to {}", kMostDigits);
  const auto apply = [&](std::string_view function, Value* a, Value* b) {
    return emitter.compute(function, {a, b});
  };
  Value* power = emitter.constant(std::pow(10.0, count));
  Value* product = apply("mul", x, power);
  // Dekker's product: x = high + low, each with half of the bits.
  Value* spread = apply("mul", x, emitter.constant(0x1p27 + 1));
  Value* high = apply("sub", spread, apply("sub", spread, x));
  Value* lost =
      apply("add", apply("sub", apply("mul", high, power), product), apply("mul", apply("sub", x, high), power));
  Value* below = emitter.compute("floor", {product});
  Value* past_half = apply("add", apply("sub", apply("sub", product, below), emitter.constant(0.5)), lost);
  Value* zero = emitter.constant(0);
  Value* nearest = choose(emitter, {apply("gt", past_half, zero), apply("add", below, emitter.constant(1)), below});
  return apply("truediv",
               choose(emitter, {apply("eq", past_half, zero), emitter.compute("round", {product}), nearest}),
               power);
}

// Python's functions that TorchScript lacks, or gives another type. Null for any other.
Value* compose(const Emitter& emitter, std::string_view function, const Values& numbers) {
  Value* first = numbers.front();
  const bool has_real = std::ranges::any_of(numbers, is_real);
  if (function == "ite") return choose(emitter, numbers);
  if (function == "pos" || (is_among(function, "int trunc floor ceil round") && !has_real && numbers.size() == 1))
    return first;
  if (function == "float") return emitter.to_real(first);
  if (is_among(function, "int trunc")) return call_on_numbers(emitter, "aten::Int", numbers);
  if (function == "round") {
    return numbers.size() == 2 ? round_to_digits(emitter, first, *numbers[1])
                               : emitter.compute("int", {call_on_numbers(emitter, "aten::round", numbers)});
  }
  if (function == "pow" && !has_real)  // TorchScript's power of two integers is a real.
    return emitter.compute("int", {emitter.compute("pow", {emitter.to_real(first), numbers.back()})});
  if (function != "log2") return nullptr;
  Value* tensor = emitter.call("prim::NumToTensor.Scalar", {emitter.to_real(first)})->result();
  return emitter.call("aten::Float.Tensor", emitter.call("aten::log2", {tensor})->results())->result();
}

}  // namespace

Expr* Emitter::emit(Op op, Values operands, std::vector<c10::TypePtr> result_types) const {
  return graph->append(*block, {op, std::move(operands), {}, std::move(result_types), origin});
}

Expr* Emitter::call(const std::string& name, Values operands) const {
  ExprSpec spec = call_of(*graph, name, std::move(operands));
  const std::vector<c10::Argument>& parameters = Callee::get(name)->schema()->arguments();
  for (size_t i = 0; i < parameters.size(); ++i) {
    const c10::Type& given = *spec.operands[i]->facts().type;
    if (!given.isSubtypeOf(*parameters[i].type()))
      fail("{} takes {} as {}, not {}", name, parameters[i].type()->str(), parameters[i].name(), given.str());
  }
  spec.origin = origin;
  return graph->append(*block, std::move(spec));
}

Value* Emitter::list(Values elements, const c10::TypePtr& element_type) const {
  for (const Value* element : elements) {
    if (!element->facts().type->isSubtypeOf(*element_type))
      fail("a list of {} cannot hold {}", element_type->str(), element->facts().type->str());
  }
  return emit(Op::List, std::move(elements), {c10::ListType::create(element_type)})->result();
}

Value* Emitter::to_real(Value* number) const {
  return is_real(number) ? number : call_on_numbers(*this, "aten::Float", {number});
}

Value* Emitter::compute(std::string_view function, Values numbers) const {
  static const std::map<std::string_view, std::string> renamed = {
      {"truediv", "aten::div"},       {"mod", "aten::remainder"}, {"and_", "aten::__and__"},
      {"or_", "aten::__or__"},        {"not", "aten::__not__"},   {"lshift", "aten::__lshift__"},
      {"rshift", "aten::__rshift__"}, {"max", "prim::max"},       {"min", "prim::min"},
      {"abs", "prim::abs"},           {"xor", "aten::__xor__"}};
  for (const std::string_view prefix : {"_operator.", "math.", "torch.sym_", "torch._sym_"}) {
    if (function.starts_with(prefix)) function.remove_prefix(prefix.size());
  }
  const auto is_plain = [](const Value* value) {
    return is_among(value->facts().type->str(), "int float bool str");
  };
  if (numbers.empty() || !std::ranges::all_of(numbers, is_plain)) fail("{} takes numbers", function);

  if (Value* composed = compose(*this, function, numbers)) return composed;

  const auto found = renamed.find(function);
  if (found == renamed.end() && !is_among(function,
                                          "add sub mul floordiv pow neg eq ne lt le gt ge floor ceil sqrt sin cos "
                                          "tan asin acos atan sinh cosh tanh"))
    fail("the function {} on sizes is not supported", quote(function));
  const bool has_real = std::ranges::any_of(numbers, is_real);
  for (Value*& number : numbers) number = has_real ? to_real(number) : number;
  return call_on_numbers(*this, found != renamed.end() ? found->second : fmt::format("aten::{}", function),
                         numbers);
}

void Emitter::require(Value* condition, const std::string& message) const {
  Value* is_broken = compute("not", {condition});
  if (!is_broken->is_constant() || is_broken->constant().toBool())
    raise_if(*graph, block->terminator(), is_broken, message);
}

void Emitter::insist(Value* tensor, const Facts& facts, const std::string& name) const {
  // Whatever runs the graph checks the facts of its inputs, ahead of all else.
  if (tensor->producer() == nullptr) return Graph::set_facts(tensor, facts);
  insert_guards(*graph, block->terminator(), tensor, facts, name);
}

}  // namespace tracefold
