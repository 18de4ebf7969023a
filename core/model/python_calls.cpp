#include <tracefold/core/model/python_calls.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/model/quantized_ops.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

#include <ATen/ScalarOps.h>
#include <torch/library.h>

namespace tracefold {
namespace {

// transformers defines it in Python, for the dtypes that `_grouped_mm` cannot be traced in.
constexpr std::string_view kGroupedFallback = "transformers::grouped_mm_fallback";

bool has_type(const Value* value, std::string_view names) { return is_among(value->facts().type->str(), names); }

c10::TypePtr without_optional(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type;
}

// Some ops exist only for export's sake.
std::string plain_name(const std::string& name) {
  static const std::map<std::string, std::string> plain = {
      {"aten::sym_size.int", "aten::size.int"}, {"aten::sym_stride.int", "aten::stride.int"},
      {"aten::sym_numel", "aten::numel"},       {"aten::sym_storage_offset", "aten::storage_offset"},
      {"aten::lift_fresh_copy", "aten::clone"}, {"aten::detach_", "aten::detach"}};
  return plain.contains(name) ? plain.at(name) : name;
}

// Many ops have one overload for a tensor as the second operand, and a twin for a number. A truth value goes to the
// first: as a number it would be an integer, which a write to a mask cannot take.
std::string overload_for(const std::string& name, const Values& operands) {
  if (operands.size() < 2 || !has_type(operands[1], "int float bool")) return name;
  const auto takes = [&](const Callee& callee, std::string_view second) {
    return callee.operand_count() == std::ssize(operands) &&
           callee.schema()->arguments()[1].type()->str() == second;
  };
  const bool is_truth = has_type(operands[1], "bool");
  const std::string given = is_truth ? "Scalar" : "Tensor";
  const std::string wanted = is_truth ? "Tensor" : "Scalar";
  const size_t at = name.find("." + given);
  if (at == std::string::npos || !takes(*Callee::get(name), given)) return name;
  const std::string twin_name = std::string(name).replace(at + 1, given.size(), wanted);
  const auto twin = Callee::find(twin_name);
  return twin != nullptr && takes(*twin, wanted) ? twin_name : name;
}

Value* convert(const Emitter& emitter, Value* value, const c10::Argument& parameter) {
  const c10::TypePtr type = without_optional(parameter.type());
  if (!has_type(value, "int float bool complex")) return value;
  switch (type->kind()) {
    case c10::TypeKind::TensorType:
      return value->is_constant()
                 ? emitter.constant(c10::scalar_to_tensor(value->constant().toScalar()))
                 : emitter
                       .call(has_type(value, "bool") ? "prim::NumToTensor.bool" : "prim::NumToTensor.Scalar",
                             {value})
                       ->result();
    case c10::TypeKind::ListType:
      return emitter.list(Values(parameter.N().value_or(1), value), type->containedType(0));
    case c10::TypeKind::FloatType:
      return emitter.to_real(value);
    case c10::TypeKind::BoolType:
      return has_type(value, "int") ? emitter.compute("ne", {value, emitter.constant(0)}) : value;
    default:
      return has_type(value, "bool") ? emitter.call("aten::Int.bool", {value})->result() : value;
  }
}

// The ops that check numbers. False for any other.
bool emit_check_of_numbers(const Emitter& emitter, const Callee& callee, const Values& operands) {
  if (callee.is_aten("_assert_scalar")) {
    emitter.require(operands[0], operands[1]->constant().toStringRef());
    return true;
  }
  if (callee.is_aten("sym_constrain_range sym_constrain_range_for_size")) {
    for (const auto& [test, bound] : {std::pair{"ge", operands[1]}, {"le", operands[2]}}) {
      if (!bound->is_none())
        emitter.require(emitter.compute(test, {operands[0], bound}),
                        "a size is outside the range that was exported");
    }
    return true;
  }
  return false;
}

// TorchScript takes an op without results for dead code, so one that checks a tensor becomes a guard.
bool emit_check(const Emitter& emitter, const Callee& callee, const Values& operands) {
  const auto truth_of = [&](Value* tensor) { return emitter.call("aten::Bool.Tensor", {tensor})->result(); };
  if (callee.is_aten("_assert_async")) {
    emitter.require(truth_of(operands[0]), operands.size() > 1 ? operands[1]->constant().toStringRef()
                                                               : "an assertion on a tensor failed");
    return true;
  }
  if (!callee.is_aten("_linalg_check_errors")) return false;
  Value* has_failed = truth_of(emitter.call("aten::any", {operands[0]})->result());
  emitter.require(emitter.compute("not", {has_failed}),
                  operands[1]->constant().toStringRef() + ": a matrix is singular, or otherwise does not suit it");
  return true;
}

}  // namespace

const c10::FunctionSchema* schema_of_python_op(const std::string& name) {
  if (is_quantized_op(name)) return nullptr;
  if (name == kGroupedFallback) {
    static const c10::FunctionSchema schema =
        torch::schema("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor");
    return &schema;
  }
  const auto callee = Callee::find(plain_name(name));
  if (callee == nullptr)
    fail("the op {} is unknown; load the library that defines it first, with --plugin or tracefold.load_plugin",
         name);
  return callee->schema();
}

c10::TypePtr element_type_of(const c10::TypePtr& parameter) {
  const c10::TypePtr type = without_optional(parameter);
  return type->kind() == c10::TypeKind::ListType ? type->containedType(0) : nullptr;
}

Values emit_python_call(const Emitter& emitter, const PythonCall& call) {
  const c10::FunctionSchema* schema = schema_of_python_op(call.name);
  if (schema == nullptr) return emit_quantized_op(emitter, call);
  if (call.name == kGroupedFallback) {
    const auto& given = call.arguments;
    return emitter.call("aten::_grouped_mm", {given.at("input"), given.at("weight"), given.at("offs")})->results();
  }
  std::string name = plain_name(call.name);
  // It repeats what follows from the checks of the inputs, and would tie the module to one device.
  if (name == "aten::_assert_tensor_metadata") return {};
  Values operands;
  for (const c10::Argument& parameter : schema->arguments()) {
    const auto given = call.arguments.find(parameter.name());
    operands.push_back(given != call.arguments.end()
                           ? given->second
                           : emitter.constant(parameter.default_value().value_or(c10::IValue())));
  }
  if (emit_check_of_numbers(emitter, *Callee::get(name), operands) ||
      emit_check(emitter, *Callee::get(name), operands))
    return {};

  name = overload_for(name, operands);
  bool may_promote = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value* given =
        std::exchange(operands[i], convert(emitter, operands[i], Callee::get(name)->schema()->arguments()[i]));
    may_promote = may_promote || (given != operands[i] && has_type(operands[i], "int Tensor"));
  }
  Values results = emitter.call(name, operands)->results();
  // A tensor in place of a number, or an integer in place of a truth value, may have widened the result.
  if (may_promote && results.size() == 1 && call.result_dtype)
    results = emitter.call("aten::to.dtype", {results.front(), emitter.constant(*call.result_dtype)})->results();
  return results;
}

}  // namespace tracefold
