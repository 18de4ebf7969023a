#include <tracefold/core/model/model.h>

#include <tracefold/core/import/canonicalize.h>
#include <tracefold/core/ir/copy.h>

#include <algorithm>
#include <unordered_set>

namespace tracefold {
namespace {

// What all examples agree on about one argument.
std::optional<Facts> agreed_facts(size_t index, const std::vector<Stack>& examples) {
  const auto has_tensor = [&](const Stack& example) { return index < example.size() && example[index].isTensor(); };
  if (examples.empty() || !std::ranges::all_of(examples, has_tensor)) return std::nullopt;
  Facts agreed = Facts::of(examples.front()[index]);
  for (const Stack& example : examples) {
    const Facts seen = Facts::of(example[index]);
    if (seen.dtype != agreed.dtype) agreed.dtype.reset();
    if (seen.shape.rank() != agreed.shape.rank()) agreed.shape = {};
    for (int64_t axis = 0; axis < agreed.shape.min_rank(); ++axis) {
      if (seen.shape.at(axis) != agreed.shape.at(axis)) agreed.shape.dims[axis] = kUnknownDim;
    }
  }
  return agreed;
}

}  // namespace

Method Method::forward(Graph graph, const Stack& defaults) {
  std::vector<c10::Argument> arguments{c10::Argument("self")};
  const size_t required = graph.inputs().size() - defaults.size();
  for (size_t slot = 0; const Value* input : graph.inputs()) {
    const auto fallback = slot >= required ? std::optional(defaults[slot - required]) : std::nullopt;
    arguments.emplace_back(input->name(), input->facts().type, std::nullopt, fallback);
    ++slot;
  }
  const c10::Argument result("", graph.outputs().front()->facts().type);
  return {c10::FunctionSchema("forward", "", std::move(arguments), {result}), std::move(graph)};
}

Stack Method::completed(Stack call) const {
  while (call.size() + 1 < schema.arguments().size())
    call.push_back(schema.arguments()[call.size() + 1].default_value().value_or(c10::IValue()));
  return call;
}

Model Model::of(Method forward) {
  Model model;
  model.methods.push_back(std::move(forward));
  return model;
}

const Method* Model::forward() const {
  const auto found =
      std::ranges::find(methods, "forward", [](const Method& method) { return method.schema.name(); });
  return found != methods.end() ? &*found : nullptr;
}

Model Model::clone() const {
  Model copy{class_name, {}, metadata, samples, guards, classes};
  for (const auto& [schema, graph] : methods) copy.methods.emplace_back(schema, tracefold::clone(graph));
  return copy;
}

Values constant_tensors(const Graph& graph) {
  Values tensors;
  std::unordered_set<const Value*> seen;
  for (const Expr* expr : graph.exprs()) {
    std::ranges::copy_if(expr->operands(), std::back_inserter(tensors), [&](const Value* operand) {
      return operand->is_constant_tensor() && operand->tensor().defined() && seen.insert(operand).second;
    });
  }
  return tensors;
}

void learn_from_examples(Graph& forward, const std::vector<Stack>& examples) {
  for (size_t index = 0; Value* input : forward.inputs()) {
    std::optional<Facts> agreed = agreed_facts(index++, examples);
    if (!agreed || !input->facts().is_tensor() || agreed->contradicts(input->facts())) continue;
    if (!agreed->shape.open) forward.example_shapes()[input] = agreed->shape;
    std::ranges::fill(agreed->shape.dims, kUnknownDim);
    if (input->shape().open) Graph::set_facts(input, *std::move(agreed));
  }
}

void prepare_for_passes(Model& model, const std::vector<Stack>& examples) {
  std::vector<Graph*> graphs;
  for (auto& [schema, graph] : model.methods) {
    if (schema.name() == "forward") learn_from_examples(graph, examples);
    graphs.push_back(&graph);
  }
  canonicalize(graphs);
}

}  // namespace tracefold
