#include "random/trial.h"

#include <tracefold/bindings/torchscript/graph_file.h>
#include <tracefold/core/aten/interpreter.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/pass/schedule.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/matrix/arithmetic.h>
#include <tracefold/runtime/plan/recorder.h>
#include <tracefold/tracefold.h>

#include <ATen/Parallel.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <ranges>

namespace tracefold::random {
namespace {

constexpr double kTolerance = 1e-3;
constexpr double kInt8Tolerance = 0.1;  // A near tie may round the other way, and later layers amplify the step.
constexpr double kInt8Step = 0.03;
constexpr double kInt16Step = 1e-4;  // Integer weights meet inputs that are rounded to 16 bits.

// The outputs of both calls, and the inputs as the calls left them.
using Observed = std::vector<at::Tensor>;

// A copy with constants of its own, since a graph may write to them.
Graph fresh(const Graph& graph) {
  GraphText printed = print(graph);
  for (at::Tensor& tensor : printed.tensors) tensor = tensor.clone();
  return parse(printed.text, printed.tensors);
}

bool runs_on_aten(const Graph& graph, const std::array<Stack, 2>& calls) try {
  const Interpreter interpreter(fresh(graph));
  for (Stack call : calls) {
    for (c10::IValue& input : call) input = input.deepcopy();
    interpreter.run(call);
  }
  return true;
} catch (const c10::Error&) {
  return false;
}

Observed observe(torch::jit::Module module, const std::array<Stack, 2>& calls, double jitter = 0) {
  const torch::jit::GraphOptimizerEnabledGuard op_by_op(false);
  Observed seen;
  for (const Stack& call : calls) {
    Stack inputs;
    for (const c10::IValue& input : call) {
      const at::Tensor& tensor = input.toTensor();
      inputs.emplace_back(seen.emplace_back(tensor.add(tensor.mul(1e4).sin(), jitter)));
    }
    const c10::IValue result = module.forward(inputs);
    for (const c10::IValue& output : result.isTuple() ? result.toTupleRef().elements().vec() : Stack{result}) {
      seen.push_back(output.toTensor());
    }
  }
  return seen;
}

// The values are of the order of 1, so an output that cancels to nearly nothing is judged on that scale.
double error_of(const at::Tensor& actual, const at::Tensor& expected) {
  return actual.sub(expected).abs().max().item<double>() / std::max(expected.abs().max().item<double>(), 1.0);
}

// Some graphs amplify any noise, that of the int8 kernels too. `noisy`, a run on disturbed inputs, shows by how
// much.
std::optional<std::string> difference(const Observed& actual, const Observed& expected, double tolerance,
                                      const Observed& noisy = {}) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i].sizes() != expected[i].sizes() || actual[i].dtype() != expected[i].dtype()) {
      return fmt::format("tensor {} has another shape or dtype", i);
    }
    const double error = error_of(actual[i], expected[i]);
    const double limit = noisy.empty() ? tolerance : std::max(tolerance, 2 * error_of(noisy[i], expected[i]));
    if (!(error <= limit)) return fmt::format("tensor {} is off by {:.3g}", i, error);
    for (size_t other = 0; other < i; ++other) {
      if (actual[i].is_alias_of(actual[other]) && !expected[i].is_alias_of(expected[other])) {
        return fmt::format("tensors {} and {} share memory", other, i);
      }
    }
  }
  return std::nullopt;
}

// One disturbance may miss the few elements that lie on a steep slope.
std::optional<std::string> difference_beyond_noise(const Observed& actual, const Observed& expected,
                                                   double tolerance, const Graph& graph,
                                                   const std::array<Stack, 2>& calls, double jitter) {
  std::optional<std::string> wrong;
  for (const double share : {1.0, -1.0, 0.5, -0.5}) {
    wrong = difference(actual, expected, tolerance, observe(module_from(fresh(graph)), calls, share * jitter));
    if (!wrong) break;
  }
  return wrong;
}

void count_steps(const runtime::Recorder& recorder, Tally& tally) {
  for (const runtime::StepRecord& step : recorder.steps) {
    if (!step.kernel.starts_with("aten"))
      ++tally.kernels[step.kernel.find('+') != std::string::npos ? "bands" : step.kernel];
    if (step.is_product) ++tally.kernels[fmt::format("all in {}", step.arithmetic)];
  }
}

std::vector<PassEntry> random_passes(Dice& dice) {
  std::vector<const PassInfo*> all = registered_passes();
  std::erase_if(all,
                [](const PassInfo* pass) { return pass->numerics == Numerics::Lossy || pass->name == kRulePass; });
  std::vector<PassEntry> passes;
  for (int64_t count = dice.between(1, std::ssize(all)); count > 0; --count)
    passes.emplace_back(dice.pick(all)->name);
  return passes;
}

// The graphs are too small for any to be chosen on its merits.
std::string random_stand_in(Precision precision, Dice& dice) {
  std::vector<std::string_view> names;
  for (const kernels::MicroKernel* kernel : kernels::micro_kernels()) {
    const bool fits = kernel->input == kernels::Format::U8 ? precision == Precision::Int8
                                                           : kernel->noise <= runtime::most_noise(precision);
    if (kernel->preparation != nullptr && fits && rate_here(*kernel) > 0) names.push_back(kernel->name);
  }
  if (!is_reduced(precision) || names.empty()) names.emplace_back();
  return std::string(dice.pick(names));
}

// Each way to take out the expression at `index`: as unread, or with one of its operands in its result's place.
std::vector<Graph> without(const Graph& graph, size_t index) {
  std::vector<Graph> smaller;
  for (size_t slot = 0; slot < graph.exprs()[index]->operands().size(); ++slot) {
    Graph copy = clone(graph);
    Expr* expr = copy.exprs()[index];
    if (!expr->operand(slot)->facts().is_tensor() || expr->operand(slot)->is_constant()) continue;
    // ATen's recurrent layers do not check their ranks, and crash.
    if (!expr->results().empty() && expr->result()->shape().rank() != expr->operand(slot)->shape().rank()) continue;
    for (Value* result : expr->results()) Graph::replace_uses(result, expr->operand(slot));
    copy.erase(expr);
    smaller.push_back(std::move(copy));
  }
  return smaller;
}

}  // namespace

Trial Trial::draw(const Sample& sample, Dice& dice) {
  Trial trial{.inputs = sample.inputs, .has_examples = !dice.one_in(5)};
  if (dice.one_in(2)) trial.config.passes = random_passes(dice);
  if (trial.has_examples && dice.one_in(5)) trial.config.precision = Precision::Int8;
  if (dice.one_in(8))
    trial.config.weights = dice.pick(std::array{WeightFormat::Bf16, WeightFormat::Int8, WeightFormat::Int4});
  if (dice.one_in(10))
    trial.config.keep = {std::string(dice.pick(std::array{"relu", "mul", "conv*", "batch_norm"}))};
  trial.threads = dice.pick(std::array{1, 2, 3, 5});
  if (trial.config.precision == Precision::Fp32 && dice.one_in(4))
    trial.config.precision = dice.one_in(2) ? Precision::Tf32 : Precision::Bf16;
  trial.stand_in = random_stand_in(trial.config.precision, dice);
  return trial;
}

bool Trial::can_judge(const Graph& graph) const {
  return runs_on_aten(graph, inputs) && !difference(observe(module_from(fresh(graph)), inputs, 1e-6),
                                                    observe(module_from(fresh(graph)), inputs), kTolerance / 10);
}

std::optional<std::string> Trial::fault(const Graph& graph, Tally& tally) const try {
  const torch::jit::Module module = module_from(fresh(graph));
  const bool is_int8 = config.precision == Precision::Int8;
  const double noise = runtime::most_noise(config.precision);
  const bool is_lossy = is_int8 || config.weights || noise > 0;
  kernels::prefer_stand_in(stand_in);
  Report report;
  RunOptions options{.report = &report, .verify = false};
  if (has_examples) options.examples = {inputs.begin(), inputs.begin() + (is_int8 ? 2 : 1)};
  Config settings = config;
  settings.target = Target::Portable;
  const torch::jit::Module portable = PassManager(settings).run(module, options);
  std::optional<Graph> rewritten;
  if (is_lossy)
    options.hooks.after_pass = [&](const std::string& /*pass*/, const Graph& now) { rewritten = clone(now); };
  const torch::jit::Module cpu = PassManager(config).run(module, options);
  for (const PassReport& pass : report.passes) {
    if (pass.hit_bound) return pass.name + " never settles";
    tally.passes[pass.name][0] += std::ssize(pass.rewritten);
    tally.passes[pass.name][1] += std::ssize(pass.declined);
  }

  // With fewer bits the kernels must match the simulation. How far that is from float depends on the graph.
  const Observed expected = observe(rewritten ? module_from(*rewritten) : module, inputs);
  const runtime::Recorder recorder;
  if (const auto wrong = difference(observe(portable, inputs), expected, is_lossy ? kInfinity : kTolerance))
    return "portable: " + *wrong;
  at::set_num_threads(threads);
  const Observed compiled = observe(cpu, inputs);
  at::set_num_threads(1);
  // Without VNNI, even a model that arrives quantized has its weights rounded again.
  const auto is_on_bytes = [](const runtime::StepRecord& step) { return step.kernel.starts_with("int8"); };
  const bool has_int8_noise =
      is_int8 || (!kernels::cpu().sums_exactly && std::ranges::any_of(recorder.steps, is_on_bytes));
  const double tolerance = has_int8_noise ? kInt8Tolerance : kTolerance + (8 * noise);
  const double jitter = has_int8_noise ? kInt8Step : kInt16Step + (4 * noise);
  const auto wrong = is_lossy || has_int8_noise
                         ? difference_beyond_noise(compiled, expected, tolerance, graph, inputs, jitter)
                         : difference(compiled, expected, tolerance);
  if (wrong) return "cpu: " + *wrong;
  count_steps(recorder, tally);
  return std::nullopt;
} catch (const std::exception& error) {
  return cause_of(error);
}

Graph Trial::shrink(Graph graph) const {
  Tally ignored;
  for (size_t index = graph.exprs().size(); index-- > 0;) {
    for (Graph& smaller : without(graph, index)) {
      if (can_judge(smaller) && fault(smaller, ignored)) return shrink(std::move(smaller));
    }
  }
  return graph;
}

}  // namespace tracefold::random
