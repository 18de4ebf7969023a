#include <tracefold/bindings/torchscript/guards.h>

#include <tracefold/core/text/names.h>

#include <fmt/format.h>

namespace tracefold {

void insert_guard(const Value& input, torch::jit::Value* argument) {
  torch::jit::Graph& graph = *argument->owningGraph();
  const auto require = [&](c10::Symbol property, const std::vector<torch::jit::NamedValue>& arguments,
                           int64_t expected, std::string_view what) {
    torch::jit::Value* differs = graph.insert(c10::aten::ne, {graph.insert(property, arguments), expected});
    torch::jit::Node* branch = graph.insertNode(graph.create(c10::prim::If, {differs}, 0));
    const torch::jit::WithInsertPoint inside(branch->addBlock());
    branch->addBlock();
    const std::string message = fmt::format(
        "{} has the wrong {}: this module was optimized for {}; pass that, or optimize with examples like this "
        "input",
        input.name(), what, facts_text(input.facts()));
    graph.insertNode(graph.create(c10::prim::RaiseException,
                                  {graph.insertConstant(message), graph.insertConstant("builtins.RuntimeError")},
                                  0));
  };

  const Facts& facts = input.facts();
  if (!facts.is_tensor()) return;
  if (facts.dtype) require(c10::prim::dtype, {argument}, static_cast<int64_t>(*facts.dtype), "dtype");
  if (const auto rank = facts.shape.rank()) require(c10::aten::dim, {argument}, *rank, "rank");
  for (int64_t axis = -facts.shape.min_rank(); axis < 0; ++axis) {
    if (is_number(facts.shape.at(axis))) require(c10::aten::size, {argument, axis}, facts.shape.at(axis), "shape");
  }
}

}  // namespace tracefold
