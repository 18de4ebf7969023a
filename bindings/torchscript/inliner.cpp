#include <tracefold/bindings/torchscript/inliner.h>

#include <tracefold/bindings/torchscript/callees.h>
#include <tracefold/bindings/torchscript/origins.h>
#include <tracefold/bindings/torchscript/traced_sizes.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>
#include <tracefold/models.h>

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>

#include <ranges>

namespace tracefold {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

using ObjectPtr = c10::intrusive_ptr<c10::ivalue::Object>;

// What a TorchScript value stands for: a value of our graph, or a submodule, which is resolved while inlining.
struct Binding {
  Value* value = nullptr;
  ObjectPtr module;
};

bool names_a_class(const c10::TypePtr& type) {
  const auto* tuple = type->castRaw<c10::TupleType>();
  const bool is_named = tuple != nullptr ? tuple->name().has_value() : type->cast<c10::NamedType>() != nullptr;
  return is_named || std::ranges::any_of(type->containedTypes(), names_a_class);
}

bool is_leaf(const ObjectPtr& module) { return std::ranges::none_of(module->slots(), &c10::IValue::isModule); }

// One call of a function.
class Frame {
 public:
  Frame(Graph& graph, ModuleState& state, ObjectPtr scope)
      : graph_(&graph), state_(&state), scope_(std::move(scope)), scope_is_leaf_(is_leaf(scope_)) {}

  std::vector<Binding> call(jit::Function& function, const std::vector<Binding>& arguments, Block& target) {
    jit::Block& body = *jit::toGraphFunction(function).graph()->block();
    for (size_t i = 0; i < arguments.size(); ++i) bindings_[body.inputs()[i]] = arguments[i];
    return inline_block(body, target);
  }

  Value* value_of(const Binding& binding, Block& target) {
    if (binding.value != nullptr) return binding.value;
    state_->passes_modules = state_->uses_classes = true;
    const AttributeAttrs attrs{state_->module_paths.at(binding.module.get())};
    return graph_
        ->append(target, {Op::Attribute, {graph_->constant(binding.module)}, attrs, {binding.module->type()}})
        ->result();
  }

 private:
  std::vector<Binding> bindings_of(c10::ArrayRef<jit::Value*> values) const {
    std::vector<Binding> bindings;
    for (const jit::Value* value : values) bindings.push_back(bindings_.at(value));
    return bindings;
  }

  std::vector<Binding> inline_block(jit::Block& block, Block& target) {
    for (jit::Node* node : block.nodes()) {
      const std::vector<Binding> results = inline_node(*node, target);
      for (size_t i = 0; i < results.size(); ++i) bindings_[node->output(i)] = results[i];
    }
    return bindings_of(block.outputs());
  }

  std::vector<Binding> inline_node(jit::Node& node, Block& target) {
    if (node.kind() == prim::Constant) {
      if (node.output()->type()->kind() == c10::TypeKind::FunctionType) return {};
      return {{constant(jit::toIValue(node.output()).value_or(c10::IValue()), "")}};
    }
    if (node.kind() == prim::CallFunction) {
      jit::Function& function = *node.input(0)->type()->expectRef<c10::FunctionType>().function();
      return Frame(*graph_, *state_, scope_).call(function, bindings_of(node.inputs().slice(1)), target);
    }
    const std::vector<Binding> inputs = bindings_of(node.inputs());
    if (!inputs.empty() && inputs.front().module) {
      const ObjectPtr& module = inputs.front().module;
      if (node.kind() == prim::GetAttr) return {read_attribute(module, node, target)};
      if (node.kind() == prim::CallMethod)
        return Frame(*graph_, *state_, module)
            .call(module->type()->getMethod(node.s(c10::attr::name)), inputs, target);
      if (node.kind() == prim::SetAttr) {
        write_attribute(module, node, value_of(inputs[1], target), target);
        return {};
      }
    }
    Values operands;
    for (const Binding& input : inputs) operands.push_back(value_of(input, target));
    if (node.kind() == prim::If && operands[0]->is_constant()) {
      return inline_block(*node.blocks()[operands[0]->constant().toBool() ? 0 : 1], target);
    }
    Values results = shortcut(node, operands);
    if (results.empty()) results = emit(node, std::move(operands), target)->results();
    std::vector<Binding> bindings;
    for (Value* result : results) bindings.push_back({result});
    return bindings;
  }

  Value* constant(const c10::IValue& constant, const std::string& name) {
    state_->uses_classes = state_->uses_classes || (!constant.isTensor() && names_a_class(constant.type()));
    if (!constant.isTensor() || !constant.toTensor().defined() ||
        constant.unsafeToTensorImpl()->is_wrapped_number()) {
      return graph_->constant(constant, name);
    }
    if (constant.toTensor().key_set().has(c10::DispatchKey::Python)) {
      fail("{} is of a tensor subclass whose ops run in Python; replace it by a plain tensor",
           name.empty() ? fmt::format("a constant of the shape {} in {}", c10::str(constant.toTensor().sizes()),
                                      scope_->name())
                        : "the tensor " + name);
    }
    at::Tensor& detached = state_->detached[constant.unsafeToTensorImpl()];
    if (!detached.defined()) detached = constant.toTensor().detach();
    return graph_->constant(detached, name);
  }

  std::string path_of(const ObjectPtr& module, const jit::Node& access) const {
    const std::string& owner = state_->module_paths.at(module.get());
    return (owner.empty() ? "" : owner + ".") + access.s(c10::attr::name);
  }

  Binding read_attribute(const ObjectPtr& module, const jit::Node& node, Block& target) {
    const std::string path = path_of(module, node);
    const c10::IValue value = module->getAttr(node.s(c10::attr::name));
    if (value.isModule()) {
      state_->module_paths.try_emplace(value.internalToPointer(), path);
      return {.module = value.toObject()};
    }
    const bool is_state = state_->assigned.contains(path);
    if (!is_state && (value.isNone() || value.isScalar() || value.isString() || value.isDevice()))
      return {constant(value, "")};
    const c10::TypePtr type =
        !is_state && value.isTensor() ? c10::TensorType::get() : c10::unshapedType(node.output()->type());
    return {graph_->append(target, {Op::Attribute, {constant(value, path)}, AttributeAttrs{path, is_state}, {type}})
                ->result()};
  }

  // The read declares the attribute's type and first value, even if the module never reads it.
  void write_attribute(const ObjectPtr& module, const jit::Node& node, Value* value, Block& target) {
    const std::string& name = node.s(c10::attr::name);
    const AttributeAttrs attrs{*state_->assigned.insert(path_of(module, node)).first, true};
    const c10::TypePtr type = c10::unshapedType(module->type()->getAttribute(name));
    Value* old =
        graph_->append(target, {Op::Attribute, {constant(module->getAttr(name), attrs.path)}, attrs, {type}})
            ->result();
    graph_->append(target, {Op::SetAttribute, {value, old}, attrs, {}});
  }

  // The results of a node that only undoes or tests what an earlier one did.
  Values shortcut(const jit::Node& node, const Values& operands) {
    if (operands.empty()) return {};
    const Expr* source = operands[0]->producer();
    const c10::TypePtr& type = operands[0]->facts().type;
    if (node.kind() == prim::TupleUnpack && operands[0]->produced_by(Op::Tuple) != nullptr)
      return source->operands();
    if (node.kind() == prim::TupleIndex && operands[0]->produced_by(Op::Tuple) != nullptr &&
        operands[1]->is_constant()) {
      const int64_t index = operands[1]->constant().toInt();
      return {source->operand(index < 0 ? index + source->operands().size() : index)};
    }
    if (node.kind() == prim::unchecked_cast && *type == *c10::unshapedType(node.output()->type())) return operands;
    if ((node.kind() == c10::aten::__is__ || node.kind() == c10::aten::__isnot__) && operands[1]->is_none() &&
        (operands[0]->is_constant() || operands[0]->facts().is_tensor())) {
      return {graph_->constant(operands[0]->is_none() == (node.kind() == c10::aten::__is__))};
    }
    return {};
  }

  Expr* emit(jit::Node& node, Values operands, Block& target) {
    static const std::unordered_map<c10::Symbol, Op> structure = {{prim::If, Op::If},
                                                                  {prim::Loop, Op::Loop},
                                                                  {prim::ListConstruct, Op::List},
                                                                  {prim::TupleConstruct, Op::Tuple},
                                                                  {prim::DictConstruct, Op::Dict},
                                                                  {prim::ListUnpack, Op::Unpack},
                                                                  {prim::TupleUnpack, Op::Unpack}};
    ExprSpec spec{Op::Opaque,
                  std::move(operands),
                  {},
                  {},
                  origin_of(node, state_->module_paths.at(scope_.get()), scope_is_leaf_)};
    if (const auto found = structure.find(node.kind()); found != structure.end()) {
      spec.op = found->second;
    } else if (node.blocks().empty()) {
      spec.attrs = OpaqueAttrs{callee_of(node)};
    } else {
      fail("{} holds code of its own, which is not supported", node.kind().toQualString());
    }
    for (const jit::Value* output : node.outputs()) {
      spec.result_types.push_back(c10::unshapedType(output->type()));
      state_->uses_classes = state_->uses_classes || names_a_class(output->type());
    }
    Expr* expr = graph_->append(target, std::move(spec));
    for (jit::Block* block : node.blocks()) {
      Block& inner = graph_->add_block(expr);
      for (const jit::Value* input : block->inputs())
        bindings_[input] = {graph_->add_input(inner, {.type = c10::unshapedType(input->type())})};
      for (const Binding& output : inline_block(*block, inner))
        Graph::add_operand(inner.terminator(), value_of(output, inner));
    }
    return expr;
  }

  Graph* graph_;
  ModuleState* state_;
  ObjectPtr scope_;
  bool scope_is_leaf_;
  std::unordered_map<const jit::Value*, Binding> bindings_;
};

}  // namespace

void inline_method(const jit::Module& module, jit::Function& method, Graph& graph, ModuleState& state) {
  state.module_paths.try_emplace(module._ivalue().get(), "");
  std::vector<Binding> arguments{{.module = module._ivalue()}};
  for (Value* input : graph.inputs()) {
    arguments.push_back({input});
    state.uses_classes = state.uses_classes || names_a_class(input->facts().type);
  }
  Frame frame(graph, state, module._ivalue());
  for (const Binding& output : frame.call(method, arguments, graph.body())) {
    Graph::add_operand(graph.body().terminator(), frame.value_of(output, graph.body()));
  }
  untangle_traced_sizes(graph);
}

Value* emit_script_call(const Emitter& emitter, Model& model, jit::Function& function, const jit::Module* owner,
                        const std::string& path, const Values& operands) {
  const ObjectPtr scope = (owner != nullptr ? *owner : jit::Module("function"))._ivalue();
  ModuleState state{.module_paths = {{scope.get(), path}}};
  const auto emit = [&](Graph& graph, Block& block, const Values& values) {
    std::vector<Binding> arguments(owner != nullptr ? 1 : 0, {.module = scope});
    for (Value* value : values) arguments.push_back({value});
    Frame frame(graph, state, scope);
    return frame.value_of(frame.call(function, arguments, block).at(0), block);
  };
  // An attribute counts as fixed until an assignment to it is seen, and that may uncover more code.
  for (size_t known = -1; known != state.assigned.size();) {
    known = state.assigned.size();
    Graph trial;
    for (const Value* operand : operands) trial.add_input(trial.body(), {.type = operand->facts().type});
    emit(trial, trial.body(), trial.inputs());
  }
  if (state.passes_modules || (state.uses_classes && owner == nullptr))
    fail("the scripted {} uses classes or passes modules around; script the whole model, or none of it",
         function.name());
  if (state.uses_classes) model.classes = scope->compilation_unit();
  return emit(*emitter.graph, *emitter.block, operands);
}

}  // namespace tracefold
