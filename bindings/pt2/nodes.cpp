#include <tracefold/bindings/pt2/nodes.h>

#include <tracefold/bindings/pt2/calls.h>
#include <tracefold/bindings/pt2/vmap.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/support/error.h>

namespace tracefold::pt2 {
namespace {

constexpr std::string_view kHigherOrder = "torch.ops.higher_order.";

// A node that has graphs among its arguments.
class HigherOrderNode {
 public:
  HigherOrderNode(const Emitter& emitter, const Origins& origins, const Scope& scope, const Json& node)
      : emitter_(&emitter), origins_(&origins), scope_(&scope), node_(&node) {}

  Values emit(std::string_view name) const {
    if (name == "cond") return emit_cond();
    if (name == "while_loop") return emit_while_loop();
    if (name == "scan") return emit_scan();
    if (name == "wrap_with_set_grad_enabled") return emit_inner(*emitter_, 1, operands_from(2));
    if (name == "wrap_with_autocast" && argument(2).at("as_bool") == false)
      return emit_inner(*emitter_, 4, operands_from(5));
    fail("it is not supported; export the model without it, or trace it");
  }

 private:
  const Json& argument(size_t slot) const { return node_->at("inputs").at(slot).at("arg"); }

  Values operands_from(size_t first) const {
    Values operands;
    for (size_t slot = first; slot < node_->at("inputs").size(); ++slot) {
      operands.append(Choice(argument(slot)).value.is_array() ? scope_->read_elements(*emitter_, argument(slot))
                                                              : Values{scope_->read(*emitter_, argument(slot))});
    }
    return operands;
  }

  Values emit_inner(const Emitter& emitter, size_t slot, const Values& inputs) const {
    return emit_graph(emitter, *origins_, argument(slot).at("as_graph").at("graph"), inputs);
  }

  static Value* truth_of(const Emitter& emitter, const Values& outcome) {
    if (outcome.size() != 1) fail("its condition is not one value");
    const bool is_truth = outcome.front()->facts().type == c10::BoolType::get();
    return is_truth ? outcome.front() : emitter.call("aten::Bool.Tensor", outcome)->result();
  }

  static void finish(const Emitter& inner, const Values& outputs, size_t count) {
    const auto is_tensor = [](const Value* output) { return output->facts().is_tensor(); };
    if (outputs.size() != count || !std::ranges::all_of(outputs, is_tensor))
      fail("its graphs may return only tensors");
    for (Value* output : outputs) Graph::add_operand(inner.block->terminator(), output);
  }

  Values emit_cond() const {
    const Values operands = operands_from(3);
    const size_t count = argument(1).at("as_graph").at("graph").at("outputs").size();
    Expr* branch = emitter_->emit(Op::If, {truth_of(*emitter_, {scope_->read(*emitter_, argument(0))})},
                                  {count, c10::TensorType::get()});
    for (const size_t slot : {1, 2}) {
      const Emitter inner = emitter_->inside(branch);
      finish(inner, emit_inner(inner, slot, operands), count);
    }
    return branch->results();
  }

  // Both graphs take the carried values, then those that stay the same.
  Values emit_while_loop() const {
    Values state = operands_from(2);
    const size_t count = state.size() - operands_from(3).size();
    Values operands{emitter_->constant(std::numeric_limits<int64_t>::max()),
                    truth_of(*emitter_, emit_inner(*emitter_, 0, state))};
    operands.append(state.begin(), state.begin() + count);
    if (!std::all_of(state.begin(), state.begin() + count, [](const Value* x) { return x->facts().is_tensor(); }))
      fail("it may carry only tensors");
    Expr* loop = emitter_->emit(Op::Loop, operands, {count, c10::TensorType::get()});

    const Emitter body = emitter_->inside(loop);
    body.graph->add_input(*body.block, {.type = c10::IntType::get()});
    for (size_t i = 0; i < count; ++i) state[i] = body.graph->add_input(*body.block, {});
    const Values next = emit_inner(body, 1, state);
    std::copy_n(next.begin(), std::min(count, next.size()), state.begin());
    Graph::add_operand(body.block->terminator(), truth_of(body, emit_inner(body, 0, state)));
    finish(body, next, count);
    return loop->results();
  }

  // The graph takes the carried values, a slice of each input, and then those that stay the same. It gives the next
  // carried values, and a slice of each output.
  Values emit_scan() const {
    const Values first = scope_->read_elements(*emitter_, argument(1));
    const Values inputs = scope_->read_elements(*emitter_, argument(2));
    const size_t count = argument(0).at("as_graph").at("graph").at("outputs").size();
    if (inputs.empty() || count < first.size()) fail("it has no inputs, or too few results");
    Values slices(count - first.size());
    for (Value*& list : slices) list = emitter_->list({}, c10::TensorType::get());
    Value* zero = emitter_->constant(0);
    Values operands{emitter_->call("aten::size.int", {inputs.front(), zero})->result(), emitter_->constant(true)};
    operands.append(first);
    Expr* loop = emitter_->emit(Op::Loop, operands, {first.size(), c10::TensorType::get()});

    const Emitter body = emitter_->inside(loop);
    Value* index = body.graph->add_input(*body.block, {.type = c10::IntType::get()});
    Values arguments(first.size());
    for (Value*& carried : arguments) carried = body.graph->add_input(*body.block, {});
    for (Value* input : inputs) arguments.push_back(body.call("aten::select.int", {input, zero, index})->result());
    arguments.append(operands_from(3));
    const Values next = emit_inner(body, 0, arguments);
    for (size_t i = 0; i < slices.size(); ++i) {
      if (!next[first.size() + i]->facts().is_tensor()) fail("its graph may return only tensors");
      body.graph->append(*body.block, ExprSpec{Op::Opaque,
                                               {slices[i], next[first.size() + i]},
                                               OpaqueAttrs{Callee::get("aten::append.t")},
                                               {slices[i]->facts().type},
                                               body.origin});
    }
    Graph::add_operand(body.block->terminator(), emitter_->constant(true));
    finish(body, {next.begin(), next.begin() + first.size()}, first.size());

    Values results = loop->results();
    for (Value* list : slices) results.push_back(emitter_->call("aten::stack", {list})->result());
    return results;
  }

  const Emitter* emitter_;
  const Origins* origins_;
  const Scope* scope_;
  const Json* node_;
};

// `token, results = with_effects(token, op, arguments...)` as `results = op(arguments...)`. The token only keeps
// such calls in order, as our graphs do anyway.
Json without_token(const Emitter& emitter, Scope& scope, Json node) {
  Json& inputs = node.at("inputs");
  Json& outputs = node.at("outputs");
  scope.define(emitter, outputs.at(0), scope.read(emitter, inputs.at(0).at("arg")));
  node.at("target") = inputs.at(1).at("arg").at("as_operator");
  inputs.erase(inputs.begin(), inputs.begin() + 2);
  outputs.erase(0);
  return node;
}

void emit_node(const Emitter& emitter, const Origins& origins, Scope& scope, const Json& graph, const Json& node) {
  const std::string target = node.at("target");
  if (target == fmt::format("{}with_effects", kHigherOrder))
    return emit_node(emitter, origins, scope, graph, without_token(emitter, scope, node));
  const bool is_higher_order = target.starts_with(kHigherOrder);
  const Values results =
      is_higher_order ? HigherOrderNode(emitter, origins, scope, node).emit(target.substr(kHigherOrder.size()))
                      : emit_call(emitter, scope, graph, node);
  Json outputs = list_in(node.at("outputs"));
  // The results of an inner graph may be written as one list.
  if (is_higher_order && outputs.size() == 1 && outputs[0].contains("as_tensors")) {
    const Json tensors = std::exchange(outputs, Json::array())[0].at("as_tensors");
    for (const Json& tensor : list_in(tensors)) outputs.push_back({{"as_tensor", tensor}});
  }
  for (size_t i = 0; i < std::min(results.size(), outputs.size()); ++i)
    scope.define(emitter, outputs[i], results[i]);
}

}  // namespace

Values emit_graph(const Emitter& emitter, const Origins& origins, const Json& graph, const Values& inputs) {
  Scope scope;
  Vmap vmap(graph);
  if (list_in(graph.at("inputs")).size() != inputs.size())
    fail("the archive is damaged: a graph has the wrong number of inputs");
  for (size_t i = 0; i < inputs.size(); ++i) scope.define(emitter, graph.at("inputs")[i], inputs[i]);
  for (const Json& node : list_in(graph.at("nodes"))) {
    const Origin origin = origins.of(node);
    try {
      const Emitter here{emitter.graph, emitter.block, origin};
      if (!vmap.take(here, scope, node)) emit_node(here, origins, scope, graph, node);
    } catch (const std::exception& error) {
      fail("{} at {}: {}", node.at("target").get<std::string>(), origin.path(), cause_of(error));
    }
  }
  Values outputs;
  for (const Json& output : list_in(graph.at("outputs"))) outputs.push_back(scope.read(emitter, output));
  return outputs;
}

}  // namespace tracefold::pt2
