#include <tracefold/bindings/torchscript/callees.h>

#include <tracefold/core/model/model.h>
#include <tracefold/core/support/strings.h>

#include <torch/csrc/jit/runtime/jit_exception.h>
#include <torch/csrc/jit/runtime/operator.h>

namespace tracefold {
namespace {

constexpr std::string_view kPureNodes =
    "prim::ConstantChunk prim::TupleIndex prim::TupleSlice prim::unchecked_cast prim::Uninitialized "
    "prim::isinstance "
    "prim::GetAttr prim::tolist prim::EnumName prim::EnumValue aten::format";

bool is_fixed(const c10::FunctionSchema& schema) { return !schema.is_vararg() && !schema.is_varret(); }

// TorchScript's interpreter has an instruction for it. The registered op takes the class for the message.
void raise_exception(Stack& stack) {
  throw torch::jit::JITException(stack[0].toStringRef(), stack[1].toOptional<std::string>());
}

std::shared_ptr<const Callee> resolve(const std::string& name, const std::string& overload) {
  if (name.find("::") == std::string::npos) return nullptr;
  for (const auto& op : torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(name))) {
    if (op->schema().overload_name() != overload || !op->hasOperation() || !is_fixed(op->schema())) continue;
    if (name == "prim::RaiseException") return std::make_shared<const Callee>(op->schema(), raise_exception);
    return std::make_shared<const Callee>(
        op->schema(), [operation = op->getOperation()](Stack& stack) mutable { operation(stack); });
  }
  return nullptr;
}

[[maybe_unused]] const bool kResolverIsSet = (Callee::set_resolver(resolve), true);

}  // namespace

std::shared_ptr<const Callee> callee_of(torch::jit::Node& node) {
  const std::string name = node.kind().toQualString();
  const c10::FunctionSchema* schema = node.maybeSchema();
  // A compiled program may write to any of its inputs, as an op without a schema may.
  const NodePrototype prototype{node.owningGraph()->shared_from_this(), &node};
  if (name == kRunProgram) return std::make_shared<const Callee>(name, prototype, /*has_effect=*/true);
  // The schemas of these say less than their nodes do.
  const bool needs_node = is_among(name, kPureNodes);
  if (!needs_node && schema != nullptr && is_fixed(*schema) && schema->arguments().size() == node.inputs().size()) {
    auto callee = Callee::find(schema->overload_name().empty() ? name : name + "." + schema->overload_name());
    const auto same_type = [](const c10::Argument& a, const c10::Argument& b) { return *a.type() == *b.type(); };
    if (callee != nullptr && std::ranges::equal(callee->schema()->arguments(), schema->arguments(), same_type) &&
        (callee->has_effect() || !node.hasSideEffects())) {
      return callee;
    }
  }
  const bool is_pure = needs_node || (schema != nullptr && node.kind().is_aten() && !schema->is_mutable() &&
                                      !node.hasSideEffects() && !node.isNondeterministic());
  return std::make_shared<const Callee>(name, prototype, !is_pure);
}

}  // namespace tracefold
