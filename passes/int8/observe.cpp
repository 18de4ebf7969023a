#include <tracefold/passes/int8/observe.h>

#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

namespace tracefold {
namespace {

// It returns these values first, and has state of its own.
Interpreter make_probe(const Graph& graph, const Values& values) {
  Graph probe;
  Copier copier(probe);
  for (const Value* input : graph.inputs())
    copier.map(input, probe.add_input(probe.body(), {input->facts().type, input->facts().dtype}));
  for (const Expr* expr : graph.exprs()) {
    const Value* state = expr->op() == Op::Attribute ? expr->operand(0) : nullptr;
    if (state != nullptr && state->uses().front().reader == expr)
      copier.map(state, probe.constant(state->constant().deepcopy()));
  }
  for (const Expr* expr : graph.body().exprs()) copier.copy(*expr, probe.body().terminator());
  for (const Value* value : values) Graph::add_operand(probe.body().terminator(), copier[value]);
  return Interpreter(probe);
}

Stack run(const Interpreter& probe, const Stack& example, size_t number) {
  Stack arguments;
  for (const c10::IValue& argument : example) {
    if (argument.isTensor() && argument.toTensor().isnan().any().item<bool>())
      fail("example {} holds NaN; calibrate on finite data", number);
    arguments.push_back(argument.deepcopy());
  }
  try {
    return probe.run(std::move(arguments));
  } catch (const std::exception& error) {
    fail("the module fails on example {}: {}; check the shapes and dtypes of the inputs", number, cause_of(error));
  }
}

}  // namespace

void observe(const Graph& graph, const Values& values, const Calibration& calibration,
             const std::function<void(const Value&, const at::Tensor&)>& see) {
  const Interpreter probe = make_probe(graph, values);
  const size_t total = calibration.examples.size();
  for (size_t number = 1; number <= total; ++number) {
    const Stack seen = run(probe, calibration.examples[number - 1], number);
    for (size_t i = 0; i < values.size(); ++i) {
      const at::Tensor tensor = seen[i].toTensor().cpu().contiguous();
      const std::span elements(tensor.const_data_ptr<float>(), tensor.numel());
      if (!std::ranges::all_of(elements, [](float element) { return std::isfinite(element); })) {
        fail("{} is NaN or infinite on example {}; calibrate on finite data, or keep the layers that read it",
             describe(*values[i]), number);
      }
      see(*values[i], tensor);
    }
    if (calibration.progress) calibration.progress("calibrating", number, total);
  }
}

}  // namespace tracefold
