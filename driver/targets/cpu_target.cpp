#include <tracefold/driver/targets/cpu_target.h>

#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/core/analysis/exact_sums.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>
#include <tracefold/driver/verify/sandbox.h>
#include <tracefold/profile.h>
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/partition.h>
#include <tracefold/runtime/saved_program.h>
#include <tracefold/serving.h>

#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/custom_class.h>

#include <unordered_set>

namespace tracefold {
namespace {

using runtime::SavedProgram;

// The weights that a program was made from have been freed, but the heap may still hold their memory. A server
// that unloads a large model expects all of it back.
void unload(const runtime::Program* program) {
  constexpr size_t kLeastWorthTrimming = size_t{8} << 20U;
  const bool is_large = std::unique_ptr<const runtime::Program>(program)->weight_bytes() >= kLeastWorthTrimming;
  if (is_large) runtime::trim_heap();
}

struct ProgramHolder : torch::CustomClassHolder {
  explicit ProgramHolder(std::unique_ptr<const runtime::Program> held) : program(held.release(), unload) {}

  std::unique_ptr<const runtime::Program, decltype(&unload)> program;
};

void run_program(Stack& stack) {
  Stack inputs = torch::jit::pop(stack).toListRef().vec();
  const auto holder = torch::jit::pop(stack).toCustomClass<ProgramHolder>();
  const c10::impl::GenericList outputs(c10::AnyType::get());
  for (c10::IValue& output : holder->program->run(inputs)) outputs.push_back(std::move(output));
  stack.emplace_back(outputs);
}

const auto kProgramClass =
    torch::class_<ProgramHolder>("tracefold", "Program")
        .def_pickle(
            [](const c10::intrusive_ptr<ProgramHolder>& holder) { return runtime::save_program(*holder->program); },
            [](SavedProgram saved) {
              return c10::make_intrusive<ProgramHolder>(runtime::load_program(std::move(saved)));
            });

const torch::jit::RegisterOperators kRunOperator({torch::jit::Operator(
    fmt::format("{}(__torch__.torch.classes.tracefold.Program program, Any[] inputs) -> Any[]", kRunProgram),
    run_program, c10::AliasAnalysisKind::CONSERVATIVE)});

// Only a 3x3 convolution has a method other than the direct one.
void keep_sums_exact(const Graph& graph, Report& report) {
  for (const auto& [layer, reason] : find_exact_sums(graph)) {
    ConvAttrs attrs = layer->attrs<ConvAttrs>();
    const Shape& weight = layer->operand(1)->shape();
    if (weight.at(-1) != 3 || weight.at(-2) != 3 || attrs.stride != Ints{1, 1} || attrs.groups != 1) continue;
    attrs.exact = true;
    Graph::set_attrs(layer, attrs);
    report.slow_paths.push_back(
        {describe(*layer), layer->origin().line(), "it cannot use Winograd's convolution, since " + reason});
  }
}

void compile_part(Graph& graph, const std::vector<Expr*>& part, const RuntimeConfig& config) {
  const std::unordered_set<const Expr*> inside(part.begin(), part.end());
  Values outputs;
  for (const Expr* expr : part) {
    std::ranges::copy_if(expr->results(), std::back_inserter(outputs), [&](const Value* result) {
      return std::ranges::any_of(result->uses(), [&](const Use& use) { return !inside.contains(use.reader); });
    });
  }
  if (outputs.empty()) return;
  auto [extracted, operands] = extract(part, outputs);
  auto program = std::make_unique<const runtime::Program>(std::move(extracted), config);
  operands.insert(operands.begin(), graph.constant(c10::make_intrusive<ProgramHolder>(std::move(program))));
  ExprSpec call{Op::Opaque,
                operands,
                OpaqueAttrs{std::make_shared<const Callee>(std::string(kRunProgram), std::any(), false)},
                {}};
  for (const Value* output : outputs) call.result_types.push_back(output->facts().type);
  const Expr* compiled = graph.insert(part.back()->next(), std::move(call));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Graph::set_pins(compiled->results()[i], outputs[i]->pins());
    Graph::replace_uses(outputs[i], compiled->results()[i]);
  }
  for (Expr* expr : part | std::views::reverse) graph.erase(expr);
}

}  // namespace

void compile_parts(Graph& graph, const RuntimeConfig& config, Report& report) {
  if (config.winograd) keep_sums_exact(graph, report);
  for (const std::vector<Expr*>& part : runtime::partition(graph)) compile_part(graph, part, config);
  graph.release_unread_constants();
}

Counters counters(const torch::jit::Module& module) {
  const c10::ClassTypePtr& program_type = c10::getCustomClassType<c10::intrusive_ptr<ProgramHolder>>();
  Counters sums;
  // Only the slots of programs are read, since a call may be assigning to any other.
  for (const torch::jit::Module& part : module.modules()) {
    for (size_t slot = 0; slot < part.type()->numAttributes(); ++slot) {
      if (part.type()->getAttribute(slot) != program_type) continue;
      const runtime::Program& program = *part._ivalue()->getSlot(slot).toCustomClass<ProgramHolder>()->program;
      const auto [held, made, hits] = program.plan_counts();
      sums.plans += held;
      sums.plans_made += made;
      sums.hits += hits;
      sums.fallbacks += program.fallbacks();
      sums.arena_bytes += program.arena_bytes();
      sums.weight_bytes += program.weight_bytes();
    }
  }
  return sums;
}

Profile profile(torch::jit::Module& module, const Example& example, int calls) {
  Profile result{.peak_gflops = kernels::measure_peak_gflops()};
  std::vector<std::vector<double>> times;
  Sandbox sandbox(module);
  for (int call = 0; call < calls; ++call) {
    runtime::Recorder recorder;
    Example arguments = example;
    sandbox.call(arguments);
    for (size_t i = 0; i < recorder.steps.size(); ++i) {
      const auto& [origin, kernel, flops, milliseconds] = recorder.steps[i];
      if (i == times.size()) result.steps.push_back({origin, kernel, 0, flops});
      (i == times.size() ? times.emplace_back() : times[i]).push_back(milliseconds);
    }
    result.arena_bytes = recorder.arena_bytes;
    result.live_bytes = recorder.live_bytes;
  }
  for (size_t i = 0; i < times.size(); ++i) {
    std::ranges::sort(times[i]);
    result.steps[i].milliseconds = times[i][times[i].size() / 2];
  }
  return result;
}

}  // namespace tracefold
