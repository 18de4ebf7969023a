#include "builder.h"

#include <tracefold/tools.h>

#include "callables.h"

#include <ATen/ops/empty.h>
#include <pybind11/functional.h>
#include <torch/csrc/jit/python/pybind_utils.h>

namespace tracefold {
namespace {

namespace py = pybind11;
using ValueList = std::vector<Value*>;

ValueList as_list(const Values& values) { return {values.begin(), values.end()}; }

// A tensor keeps its shape and its dtype, and nothing else.
c10::IValue sample_of(py::handle argument) {
  c10::IValue value = to_value(argument);
  return value.isTensor()
             ? at::empty(value.toTensor().sizes(), at::dtype(value.toTensor().scalar_type()).device(at::kMeta))
             : value;
}

struct Draft {
  Model model;
  Graph graph;
  Stack defaults;
  std::map<const void*, std::pair<at::Tensor, at::Tensor>> detached;  // So that tied weights stay one tensor.
};

// Emits into one block of a draft.
class Cursor {
 public:
  Cursor(std::shared_ptr<Draft> draft, Emitter emitter) : draft_(std::move(draft)), emitter_(std::move(emitter)) {}

  Cursor at(const std::string& module, const std::string& op, const std::string& line) const {
    return {draft_, {emitter_.graph, emitter_.block, Origin({op.empty() ? module : path_of_op(module, op), line})}};
  }

  Value* constant(py::handle object) const { return operand(object, c10::AnyType::get()); }

  Value* attribute(const std::string& path, py::handle first, bool is_assigned) const {
    Value* value = emitter_.graph->constant(plain(first, c10::AnyType::get()), path);
    return emitter_.graph
        ->append(*emitter_.block,
                 {Op::Attribute, {value}, AttributeAttrs{path, is_assigned}, {value->facts().type}})
        ->result();
  }

  void assign(Value* attribute, Value* value) const {
    if (attribute->facts().type == c10::FloatType::get()) value = emitter_.to_real(value);
    emitter_.graph->append(*emitter_.block,
                           {Op::SetAttribute, {value, attribute}, attribute->producer()->attrs(), {}});
  }

  ValueList call(const std::string& name, const std::map<std::string, py::object>& arguments,
                 std::optional<std::pair<at::ScalarType, int64_t>> input,
                 std::optional<at::ScalarType> result_dtype) const {
    PythonCall made{.name = name, .result_dtype = result_dtype};
    if (input) made.input = {input->first, input->second};
    const c10::FunctionSchema* schema = schema_of_python_op(name);
    for (const auto& [key, object] : arguments) {
      const auto slot = schema != nullptr ? schema->argumentIndexWithName(key) : std::nullopt;
      made.arguments[key] = operand(object, slot ? schema->arguments()[*slot].type() : c10::AnyType::get());
    }
    return as_list(emit_python_call(emitter_, made));
  }

  // One of Python's functions on numbers, or an op that reads a number from a tensor's shape.
  Value* compute(const std::string& function, const ValueList& operands) const {
    const Values values(operands.begin(), operands.end());
    return function.find("::") != std::string::npos ? emitter_.call(function, values)->result()
                                                    : emitter_.compute(function, values);
  }

  void require(Value* condition, const std::string& message) const { emitter_.require(condition, message); }

  void assume(Value* condition, bool outcome, const std::string& what, const std::string& remedy) const {
    require(outcome ? condition : emitter_.compute("not", {condition}),
            fmt::format("{}{}, which this call breaks; {}", kAssumption, what, remedy));
  }

  void insist(Value* tensor, const std::string& name, at::ScalarType dtype,
              const std::vector<std::optional<int64_t>>& sizes) const {
    Facts facts{.dtype = dtype, .shape = Shape::of({})};
    for (const std::optional<int64_t>& size : sizes) facts.shape.dims.push_back(size.value_or(kUnknownDim));
    emitter_.insist(tensor, facts, name);
  }

  Value* length(Value* container) const {
    return on_container(container, is_dict(container) ? "aten::len.Dict_" + key_name(container) : "aten::len.t", {},
                        c10::IntType::get());
  }

  Value* look_up(Value* dict, py::handle key) const {
    return on_container(dict, "aten::__getitem__.Dict_" + key_name(dict), {constant(key)},
                        dict->facts().type->containedType(1));
  }

  ValueList unpack(Value* container, size_t count) const {
    const c10::ArrayRef<c10::TypePtr> parts = container->facts().type->containedTypes();
    const bool is_tuple = container->facts().type->kind() == c10::TypeKind::TupleType;
    return as_list(emitter_.emit(Op::Unpack, {container}, is_tuple ? parts.vec() : std::vector(count, parts.at(0)))
                       ->results());
  }

  Value* container(const c10::TypePtr& type, const ValueList& parts) const {
    Op op = type->kind() == c10::TypeKind::ListType ? Op::List : Op::Tuple;
    if (type->kind() == c10::TypeKind::DictType) op = Op::Dict;
    return emitter_.emit(op, {parts.begin(), parts.end()}, {type})->result();
  }

  ValueList branch(Value* condition, const std::vector<c10::TypePtr>& types,
                   const std::function<ValueList(Cursor)>& if_true,
                   const std::function<ValueList(Cursor)>& if_false) const {
    Expr* expr = emitter_.emit(Op::If, {condition}, types);
    for (const auto& fill : {if_true, if_false}) {
      const Emitter inner = emitter_.inside(expr);
      for (Value* output : fill({draft_, inner})) Graph::add_operand(inner.block->terminator(), output);
    }
    return as_list(expr->results());
  }

  // It carries tensors. The body gives the condition for the next round, and then their next values.
  ValueList loop(Value* condition, const ValueList& carried,
                 const std::function<ValueList(Cursor, ValueList)>& fill) const {
    Values operands{emitter_.constant(std::numeric_limits<int64_t>::max()), condition};
    operands.append(carried.begin(), carried.end());
    Expr* expr = emitter_.emit(Op::Loop, operands, {carried.size(), c10::TensorType::get()});
    const Emitter body = emitter_.inside(expr);
    body.graph->add_input(*body.block, {.type = c10::IntType::get()});
    ValueList inputs(carried.size());
    for (Value*& input : inputs) input = body.graph->add_input(*body.block, {});
    for (Value* output : fill({draft_, body}, inputs)) Graph::add_operand(body.block->terminator(), output);
    return as_list(expr->results());
  }

  Value* call_script(py::handle callee, const std::string& path, const std::vector<py::object>& arguments) const {
    const auto method = py::isinstance<torch::jit::Method>(callee)
                            ? std::optional(callee.cast<torch::jit::Method>())
                            : std::nullopt;
    torch::jit::Function& function =
        method ? method->function() : *callee.cast<torch::jit::StrongFunctionPtr>().function_;
    Values operands;
    for (const py::object& argument : arguments)
      operands.push_back(
          operand(argument, function.getSchema().arguments().at(operands.size() + (method ? 1 : 0)).type()));
    const auto owner = method ? std::optional(method->owner()) : std::nullopt;
    return emit_script_call(emitter_, draft_->model, function, owner ? &*owner : nullptr, path, operands);
  }

  ValueList call_python(const std::string& name, py::object function, const ValueList& operands,
                        size_t results) const {
    const auto run = [callable = to_callable(std::move(function))](Stack& stack) {
      stack = callable(std::move(stack)).toTupleRef().elements().vec();
    };
    const OpaqueAttrs attrs{
        std::make_shared<const Callee>("python::" + name, std::any(), /*has_effect=*/results == 0, run)};
    return as_list(emitter_.graph
                       ->append(*emitter_.block, {Op::Opaque,
                                                  {operands.begin(), operands.end()},
                                                  attrs,
                                                  {results, c10::TensorType::get()},
                                                  emitter_.origin})
                       ->results());
  }

 private:
  static bool is_dict(const Value* value) { return value->facts().type->kind() == c10::TypeKind::DictType; }
  static std::string key_name(const Value* dict) { return dict->facts().type->containedType(0)->str(); }

  Value* on_container(Value* container, const std::string& name, Values operands, const c10::TypePtr& type) const {
    operands.insert(operands.begin(), container);
    return emitter_.graph->append(*emitter_.block, {Op::Opaque, operands, OpaqueAttrs{Callee::get(name)}, {type}})
        ->result();
  }

  c10::IValue plain(py::handle object, const c10::TypePtr& type) const {
    if (THPVariable_Check(object.ptr())) {
      const at::Tensor& tensor = THPVariable_Unpack(object.ptr());
      auto& [original, detached] = draft_->detached[tensor.unsafeGetTensorImpl()];
      return original.defined() ? detached : (detached = (original = tensor).detach());
    }
    if (THPMemoryFormat_Check(object.ptr())) return object.cast<at::MemoryFormat>();
    const bool is_object = py::isinstance<torch::jit::Object>(object);
    return torch::jit::toIValue(object, is_object ? type : c10::AnyType::get());
  }

  // A value, a constant, or a sequence of those, for a parameter of this type.
  Value* operand(py::handle object, const c10::TypePtr& type) const {
    if (!py::isinstance<py::list>(object)) {
      Value* value = py::isinstance<Value>(object) ? object.cast<Value*>() : emitter_.constant(plain(object, type));
      return type == c10::FloatType::get() ? emitter_.to_real(value) : value;
    }
    const c10::TypePtr element = element_type_of(type);
    Values parts;
    for (const py::handle part : object)
      parts.push_back(operand(part, element ? element : type->containedTypes().at(parts.size())));
    return element ? emitter_.list(std::move(parts), element)
                   : emitter_.emit(Op::Tuple, std::move(parts), {type})->result();
  }

  std::shared_ptr<Draft> draft_;
  Emitter emitter_;
};

class Builder {
 public:
  explicit Builder(const std::string& class_name) { draft_->model.class_name = class_name; }

  Cursor body() const { return {draft_, {&draft_->graph, &draft_->graph.body()}}; }

  // `fallback` holds its default, if it has one.
  Value* add_argument(const std::string& name, const c10::TypePtr& type, const py::list& fallback) const {
    for (const py::handle value : fallback) draft_->defaults.push_back(to_value(value));
    return draft_->graph.add_input(draft_->graph.body(), {.type = type}, name);
  }

  Model finish(Value* result, const std::vector<std::array<std::string, 3>>& guards,
               const py::tuple& sample) const {
    Graph::add_operand(draft_->graph.body().terminator(), result);
    Model model = std::move(draft_->model);
    model.methods.push_back(Method::forward(std::move(draft_->graph), draft_->defaults));
    for (const auto& [origin, line, assumption] : guards) model.guards.push_back({origin, line, assumption});
    Stack values;
    for (const py::handle x : sample) {
      if (py::isinstance<py::dict>(x) || py::isinstance<py::tuple>(x) || py::isinstance<py::list>(x)) return model;
      values.push_back(sample_of(x));
    }
    if (!values.empty()) model.samples["forward"] = std::move(values);
    return model;
  }

 private:
  std::shared_ptr<Draft> draft_ = std::make_shared<Draft>();
};

}  // namespace

void define_builder(py::module_& native) {
  constexpr auto kOfGraph = py::return_value_policy::reference;
  py::class_<Model>(native, "Model")
      .def_property_readonly("schema", [](const Model& model) { return model.forward()->schema; })
      .def("add_attribute", [](Model& model, const std::string& name, const std::string& text) {
        model.metadata.emplace_back(name, text);
      });
  py::class_<Value, std::unique_ptr<Value, py::nodelete>>(native, "Value")
      .def_property_readonly("type", [](const Value& value) { return value.facts().type; });
  py::class_<Cursor>(native, "Emitter")
      .def("at", &Cursor::at)
      .def("constant", &Cursor::constant, kOfGraph)
      .def("attribute", &Cursor::attribute, kOfGraph)
      .def("assign", &Cursor::assign)
      .def("call", &Cursor::call, kOfGraph)
      .def("compute", &Cursor::compute, kOfGraph)
      .def("require", &Cursor::require)
      .def("assume", &Cursor::assume)
      .def("insist", &Cursor::insist)
      .def("length", &Cursor::length, kOfGraph)
      .def("look_up", &Cursor::look_up, kOfGraph)
      .def("unpack", &Cursor::unpack, kOfGraph)
      .def("container", &Cursor::container, kOfGraph)
      .def("branch", &Cursor::branch, kOfGraph)
      .def("loop", &Cursor::loop, kOfGraph)
      .def("call_script", &Cursor::call_script, kOfGraph)
      .def("call_python", &Cursor::call_python, kOfGraph);
  py::class_<Builder>(native, "Builder")
      .def(py::init<const std::string&>())
      .def("body", &Builder::body)
      .def("add_argument", &Builder::add_argument, kOfGraph)
      .def("finish", &Builder::finish);
  native.attr("ASSUMPTION") = kAssumption;
}

}  // namespace tracefold
