#include <tracefold/driver/verify/float32_twin.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/import/pins.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/driver/model_subject.h>

namespace tracefold {
namespace {

class Widener {
 public:
  bool has_met_halves() const { return has_met_halves_; }

  c10::IValue operator()(const c10::IValue& value) {
    if (value.isTensor()) return widened(value.toTensor());
    if (value.isTuple()) {
      Stack elements = value.toTupleRef().elements().vec();
      for (c10::IValue& element : elements) element = (*this)(element);
      return c10::ivalue::Tuple::createNamed(std::move(elements), value.toTupleRef().type());
    }
    if (value.isList()) {
      const c10::impl::GenericList list = value.toList().copy();
      for (size_t i = 0; i < list.size(); ++i) list.set(i, (*this)(list.get(i)));
      return list;
    }
    if (!value.isGenericDict()) return value;
    const c10::impl::GenericDict dict = value.toGenericDict().copy();
    for (const auto& entry : dict) entry.setValue((*this)(entry.value()));
    return dict;
  }

  void operator()(Graph& graph) {
    for (Value* input : graph.inputs()) {
      Facts facts = input->facts();
      if (facts.dtype) facts.dtype = widened(*facts.dtype);
      Graph::set_facts(input, std::move(facts));
    }
    for (Expr* expr : graph.exprs()) {
      if (expr->op() == Op::Cast) Graph::set_attrs(expr, CastAttrs{widened(expr->attrs<CastAttrs>().dtype)});
      for (size_t slot = 0; slot < expr->operands().size(); ++slot) {
        const Value* operand = expr->operand(slot);
        if (operand->is_constant_tensor()) {
          Graph::set_operand(expr, slot, graph.constant(widened(operand->tensor()), operand->name()));
        } else if (operand->is_immediate() && is_dtype(*expr, slot)) {
          Graph::set_operand(expr, slot, graph.constant(widened(operand->constant().toScalarType())));
        }
      }
    }
    infer_facts(graph);
  }

 private:
  static bool is_dtype(const Expr& expr, size_t slot) {
    const c10::FunctionSchema* schema = expr.callee() != nullptr ? expr.callee()->schema() : nullptr;
    return schema != nullptr && slot < schema->arguments().size() && schema->arguments()[slot].name() == "dtype";
  }

  c10::ScalarType widened(c10::ScalarType dtype) {
    has_met_halves_ = has_met_halves_ || is_half(dtype);
    return is_half(dtype) ? at::kFloat : dtype;
  }

  // Each tensor is converted once, so that what was shared stays so.
  at::Tensor widened(const at::Tensor& tensor) {
    if (!tensor.defined() || !is_half(tensor.scalar_type())) return tensor;
    at::Tensor& copy = copies_[tensor.unsafeGetTensorImpl()];
    return copy.defined() ? copy : (copy = tensor.to(widened(tensor.scalar_type())));
  }

  std::unordered_map<const void*, at::Tensor> copies_;
  bool has_met_halves_ = false;
};

}  // namespace

std::optional<Float32Twin> float32_twin(const Subject& original, const std::vector<Example>& examples) {
  if (!original.can_import()) return std::nullopt;
  Model model = original.import(examples);
  Widener widen;
  std::vector<Example> wide = examples;
  for (Example& example : wide) {
    for (c10::IValue& argument : example) argument = widen(argument);
  }
  for (Method& method : model.methods) {
    release_owners(method.graph);
    widen(method.graph);
  }
  if (!widen.has_met_halves()) return std::nullopt;
  return Float32Twin{std::make_shared<ModelSubject>(std::move(model), ModelSubject::Options()), std::move(wide)};
}

}  // namespace tracefold
