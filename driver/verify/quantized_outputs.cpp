#include <tracefold/driver/verify/quantized_outputs.h>

#include <tracefold/core/analysis/reach.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/strings.h>

namespace tracefold {
namespace {

constexpr const char* kQuantizedMark = "tracefold_quantized";
constexpr const char* kUnquantizedOutputs = "tracefold_unquantized_outputs";

bool is_quantization_step(const Expr* expr) {
  // A threshold of a mask or of an input is exact, and no reason to be lenient.
  if (expr->op() == Op::Threshold)
    return expr->operand(0)->facts().is_floating() && expr->operand(0)->producer() != nullptr;
  if (expr->op() == Op::Decompress) return !expr->attrs<DecompressAttrs>().exact;
  return is_reduced(expr->precision()) || expr->op() == Op::Quantize || expr->op() == Op::FakeQuantize ||
         has_property(*expr, Property::Quantizes);
}

// Casts to 8 bits between two layers: the rounding of a model that measures each input's range as it comes.
std::vector<const Expr*> casts_between_layers(const Graph& graph) {
  const auto never = [](const Expr& /*expr*/) { return false; };
  const auto is_layer = [](const Expr* expr) { return has_trait(*expr, Trait::Layer); };
  const std::vector<const Expr*> layers_after = trace_back(
      graph, [&](const Expr& expr) { return is_layer(&expr) ? Values{expr.operand(0)} : Values(); }, never);
  const auto rounds = [&](const Expr& expr) {
    return expr.op() == Op::Cast && layers_after[expr.result()->id()] != nullptr &&
           (expr.result()->facts().dtype == at::kByte || expr.result()->facts().dtype == at::kChar) &&
           expr.operand(0)->facts().is_floating();
  };
  const std::vector<const Expr*> casts_after =
      trace_back(graph, [&](const Expr& expr) { return rounds(expr) ? expr.operands() : Values(); }, never);
  std::vector<const Expr*> casts;
  for (const Expr* expr : graph.exprs()) {
    if (const Expr* cast = is_layer(expr) ? casts_after[expr->result()->id()] : nullptr) casts.push_back(cast);
  }
  return casts;
}

std::vector<const Expr*> quantization_steps(const Graph& graph) {
  std::vector<const Expr*> steps = casts_between_layers(graph);
  std::ranges::copy_if(graph.exprs(), std::back_inserter(steps), is_quantization_step);
  return steps;
}

bool is_reached_by_step(const Graph& graph, Value* value) {
  const std::vector<const Expr*> watchers = trace_back(
      graph, [&](const Expr& expr) { return expr.op() == Op::Return ? Values{value} : Values(); },
      [](const Expr& /*expr*/) { return false; });
  return std::ranges::any_of(quantization_steps(graph),
                             [&](const Expr* step) { return watchers[step->result()->id()] != nullptr; });
}

void collect_unquantized(const Graph& graph, Value* value, const std::string& name,
                         std::vector<std::string>& names) {
  if (!is_reached_by_step(graph, value)) return names.push_back(name);
  const Expr* container = value->uses().size() == 1 ? value->producer() : nullptr;
  const Op op = container != nullptr ? container->op() : Op::Return;
  if (op != Op::Tuple && op != Op::List && op != Op::Dict) return;
  for (int64_t slot = 0; slot < std::ssize(container->operands()); ++slot) {
    const c10::IValue key = op == Op::Dict ? container->operand(slot++)->constant() : slot;
    collect_unquantized(graph, container->operand(slot), name_of_part(name, key), names);
  }
}

}  // namespace

std::string name_of_part(const std::string& whole, const c10::IValue& key) {
  return fmt::format("{}[{}]", whole, key.isString() ? quote(key.toStringRef()) : c10::str(key));
}

void mark_quantized_outputs(Model& model, const Subject& original) {
  const auto has_steps = [](const Method& method) { return !quantization_steps(method.graph).empty(); };
  if (std::ranges::none_of(model.methods, has_steps)) return;
  std::vector<std::string> names;
  for (const Method& method : model.methods) {
    if (method.schema.name() == "forward")
      collect_unquantized(method.graph, method.graph.outputs().front(), "output", names);
  }
  // The steps of a module that was optimized before may be hidden in its programs.
  std::erase_if(names, [&](const std::string& name) { return is_quantized(original, name); });
  std::erase_if(model.metadata, [](const auto& attribute) {
    return attribute.first == kQuantizedMark || attribute.first == kUnquantizedOutputs;
  });
  model.metadata.emplace_back(kQuantizedMark, true);
  if (!names.empty()) model.metadata.emplace_back(kUnquantizedOutputs, names);
}

bool is_quantized(const Subject& subject) { return !subject.attribute(kQuantizedMark).isNone(); }

bool is_quantized(const Subject& subject, const std::string& output) {
  const c10::IValue names = subject.attribute(kUnquantizedOutputs);
  if (names.isNone()) return is_quantized(subject);
  // A name ends where its brackets close, so one that begins another is that of a container around it.
  return std::ranges::none_of(names.toListRef(),
                              [&](const c10::IValue& name) { return output.starts_with(name.toStringRef()); });
}

}  // namespace tracefold
