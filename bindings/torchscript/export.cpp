#include <tracefold/bindings/torchscript/export.h>

#include <tracefold/bindings/torchscript/callees.h>
#include <tracefold/bindings/torchscript/executor.h>
#include <tracefold/bindings/torchscript/origins.h>
#include <tracefold/bindings/torchscript/shared_state.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/import/guards.h>
#include <tracefold/core/model/deep_copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

#include <torch/csrc/jit/ir/constants.h>

#include <map>
#include <mutex>
#include <unordered_set>

namespace tracefold {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;

// Names end up in TorchScript source, so they keep nothing but letters, digits and underscores.
std::string identifier(std::string_view text, std::string_view fallback) {
  std::string name(text.empty() ? fallback : text);
  std::ranges::replace_if(name, [](unsigned char c) { return c > 'z' || std::isalnum(c) == 0; }, '_');
  return std::isdigit(static_cast<unsigned char>(name.front())) != 0 ? "_" + name : name;
}

// Saved as source, a large real may lose its decimal point and come back as an integer.
bool is_misprinted(const c10::IValue& constant) {
  constexpr double kLeastMisprinted = 1e10;
  return constant.isDouble() && std::isfinite(constant.toDouble()) &&
         std::abs(constant.toDouble()) >= kLeastMisprinted;
}

// The attributes of the new module.
class Attributes {
 public:
  Attributes(jit::Module& module, const Model& model) : module_(&module) {
    for (const Method& method : model.methods) taken_.insert(method.schema.name());
    add("training", c10::BoolType::get(), false);
    for (const auto& [name, value] : model.metadata) by_path_[name] = add(name, value.type(), copy_(value));
  }

  const std::string& of_constant(const Value& constant) {
    const c10::IValue& value = constant.constant();
    std::string& name = by_identity_[value.isTensor() || value.isObject() ? value.internalToPointer() : &constant];
    if (name.empty()) name = add(constant.name(), constant.facts().type, value);
    return name;
  }

  const std::string& of_read(const Expr& read) {
    const auto& [path, is_state] = read.attrs<AttributeAttrs>();
    std::string& name = by_path_[path];
    if (name.empty()) name = add(path, read.result()->facts().type, copy_(read.operand(0)->constant()));
    return name;
  }

 private:
  std::string add(std::string_view wanted, const c10::TypePtr& type, const c10::IValue& value) {
    const std::string base = identifier(wanted, "constant");
    std::string name = base;
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", base, taken_.size() + clashes_++);
    module_->register_attribute(name, type, value, /*is_param=*/false,
                                /*is_buffer=*/type->kind() == c10::TypeKind::TensorType);
    return name;
  }

  jit::Module* module_;
  DeepCopier copy_;
  std::unordered_set<std::string> taken_;
  size_t clashes_ = 0;
  std::map<std::string, std::string> by_path_;
  std::unordered_map<const void*, std::string> by_identity_;
};

class MethodExporter {
 public:
  MethodExporter(const jit::Module& module, Attributes& attributes)
      : attributes_(&attributes), self_(target_->addInput("self")->setType(module.type())) {}

  std::shared_ptr<jit::Graph> run(const Graph& graph) {
    for (const Value* input : graph.inputs())
      values_[input] = target_->addInput(input->name())->setType(input->facts().type);
    emit(graph.body(), *target_->block());
    return target_;
  }

 private:
  jit::Value* value_of(const Value* value) {
    if (!value->is_constant()) return values_.at(value);
    const c10::IValue& constant = value->constant();
    if (!constant.isTensor() && !constant.isObject() && !is_misprinted(constant)) {
      if (const auto inserted = jit::tryInsertConstant(*target_, constant)) return *inserted;
    }
    // A Python number that the tracer wrapped promotes like a number only as long as it is this very tensor.
    if (constant.isTensor() &&
        (!constant.toTensor().defined() || constant.unsafeToTensorImpl()->is_wrapped_number())) {
      return target_->insertConstant(constant);
    }
    return target_->insertGetAttr(self_, attributes_->of_constant(*value));
  }

  std::vector<jit::Value*> values_of(std::span<Value* const> values) {
    std::vector<jit::Value*> exported;
    for (const Value* value : values) exported.push_back(value_of(value));
    return exported;
  }

  void emit(const Block& block, jit::Block& target) {
    const jit::WithInsertPoint inside(&target);
    for (const Expr* expr : block.exprs()) emit(*expr);
    for (jit::Value* output : values_of(block.outputs())) target.registerOutput(output);
  }

  void emit(const Expr& expr) {
    if (expr.op() == Op::Attribute) {
      values_[expr.result()] = target_->insertGetAttr(self_, attributes_->of_read(expr));
    } else if (expr.op() == Op::SetAttribute) {
      target_->insertNode(target_->createSetAttr(self_, attributes_->of_read(*expr.operand(1)->producer()),
                                                 value_of(expr.operand(0))));
    } else if (is_call_of(expr, kRunProgram) && !expr.callee()->prototype().has_value()) {
      emit_program_call(expr);
    } else {
      emit_node(expr);
    }
  }

  void emit_program_call(const Expr& expr) {
    const std::vector<jit::Value*> operands = values_of(expr.operands());
    jit::Value* inputs =
        target_->insertNode(target_->createList(c10::AnyType::get(), c10::ArrayRef(operands).slice(1)))->output();
    jit::Value* outputs =
        target_->insert(c10::Symbol::fromQualString(std::string(kRunProgram)), {operands.front(), inputs});
    if (expr.results().empty()) return;
    jit::Node* unpack = target_->insertNode(target_->createListUnpack(outputs, expr.results().size()));
    for (size_t i = 0; i < expr.results().size(); ++i) {
      values_[expr.results()[i]] = target_->insertUncheckedCast(unpack->output(i), expr.results()[i]->facts().type);
    }
  }

  static c10::Symbol kind_of(const Expr& expr) {
    if (expr.callee() != nullptr) return c10::Symbol::fromQualString(expr.callee()->name());
    switch (expr.op()) {
      case Op::If:
        return prim::If;
      case Op::Loop:
        return prim::Loop;
      case Op::List:
        return prim::ListConstruct;
      case Op::Tuple:
        return prim::TupleConstruct;
      case Op::Dict:
        return prim::DictConstruct;
      case Op::Unpack:
        return expr.operand(0)->facts().type->kind() == c10::TypeKind::TupleType ? prim::TupleUnpack
                                                                                 : prim::ListUnpack;
      case Op::Size:
        return c10::aten::size;
      default:
        fail("{} has no spelling in TorchScript", op_name(expr));
    }
  }

  void emit_node(const Expr& expr) {
    std::vector<jit::Value*> inputs = values_of(expr.operands());
    if (expr.op() == Op::Size) inputs.push_back(target_->insertConstant(expr.attrs<AxisAttrs>().axis));
    jit::Node* node = nullptr;
    if (const auto* prototype =
            expr.callee() != nullptr ? std::any_cast<NodePrototype>(&expr.callee()->prototype()) : nullptr) {
      node = target_->createClone(prototype->node,
                                  [&, next = size_t{0}](jit::Value* /*input*/) mutable { return inputs[next++]; });
    } else {
      node = target_->create(kind_of(expr), inputs, expr.results().size())->setSourceRange(range_of(expr.origin()));
    }
    target_->insertNode(node);
    for (size_t i = 0; i < expr.results().size(); ++i)
      values_[expr.results()[i]] = node->output(i)->setType(expr.results()[i]->facts().type);
    for (const Block* block : expr.blocks()) {
      jit::Block* inner = node->addBlock();
      for (const Value* input : block->inputs()) values_[input] = inner->addInput()->setType(input->facts().type);
      emit(*block, *inner);
    }
    if (expr.callee() != nullptr && has_effect(expr)) declare_writes_through_lists(*node);
  }

  Attributes* attributes_;
  std::shared_ptr<jit::Graph> target_ = std::make_shared<jit::Graph>();
  jit::Value* self_;
  std::unordered_map<const Value*, jit::Value*> values_;
};

}  // namespace

jit::Module export_module(Model model) {
  // The result joins the compilation unit that owns its classes, and so may the result of another thread.
  static std::mutex shared_units;
  const auto lock = model.classes != nullptr ? std::unique_lock(shared_units) : std::unique_lock<std::mutex>();
  const auto unit = model.classes != nullptr ? std::static_pointer_cast<jit::CompilationUnit>(model.classes)
                                             : std::make_shared<jit::CompilationUnit>();
  jit::Module module(c10::QualifiedName("__torch__.optimized." + identifier(model.class_name, "Module")), unit,
                     /*shouldMangle=*/true);
  share_state_through_views(model);
  Attributes attributes(module, model);
  for (Method& method : model.methods) {
    spell_out(method.graph);
    guard_inputs(method.graph);
    const c10::QualifiedName name(module.type()->name().value_or(c10::QualifiedName()), method.schema.name());
    jit::Function* function = unit->create_function(name, MethodExporter(module, attributes).run(method.graph));
    std::vector<c10::Argument> arguments = method.schema.arguments();
    arguments.front() = arguments.front().cloneWithType(module.type());
    function->setSchema(method.schema.cloneWithArguments(std::move(arguments)));
    module.type()->addMethod(function);
  }
  for (const auto& [method, sample] : model.samples) module.store_traced_inputs(method, sample);
  prepare_executor(module);
  return module;
}

}  // namespace tracefold
