#include <tracefold/bindings/torchscript/cpu_target.h>

#include <tracefold/bindings/torchscript/export.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ir/copy.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/text/text.h>
#include <tracefold/profile.h>
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/partition.h>
#include <tracefold/runtime/program.h>

#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/custom_class.h>

#include <unordered_set>

namespace tracefold {
namespace {

// docs/formats.md describes each version.
constexpr int64_t kFormatVersion = 1;

// The version, the graph's text, its tensors and the settings. Later versions must keep this type.
using SavedProgram = std::tuple<int64_t, std::string, std::vector<at::Tensor>, c10::Dict<std::string, int64_t>>;

struct ProgramHolder : torch::CustomClassHolder {
  ProgramHolder(Graph graph, const RuntimeConfig& config) : program(std::move(graph), config) {}

  runtime::Program program;
};

SavedProgram save_program(const c10::intrusive_ptr<ProgramHolder>& holder) {
  GraphText printed = holder->program.printed();
  c10::Dict<std::string, int64_t> settings;
  settings.insert("winograd", holder->program.config().winograd ? 1 : 0);
  settings.insert("max_plans", holder->program.config().max_plans);
  return {kFormatVersion, std::move(printed.text), std::move(printed.tensors), settings};
}

c10::intrusive_ptr<ProgramHolder> load_program(SavedProgram saved) {
  auto& [version, text, tensors, settings] = saved;
  if (version > kFormatVersion) {
    fail("the module has format version {}, and this tracefold reads up to {}; upgrade it", version,
         kFormatVersion);
  }
  for (at::Tensor& tensor : tensors) tensor = tensor.cpu();
  return c10::make_intrusive<ProgramHolder>(parse(text, tensors),
                                            RuntimeConfig{settings.at("winograd") != 0, settings.at("max_plans")});
}

void run_program(Stack& stack) {
  Stack inputs = torch::jit::pop(stack).toListRef().vec();
  const auto holder = torch::jit::pop(stack).toCustomClass<ProgramHolder>();
  const c10::impl::GenericList outputs(c10::AnyType::get());
  for (c10::IValue& output : holder->program.run(inputs)) outputs.push_back(std::move(output));
  stack.emplace_back(outputs);
}

const auto kProgramClass =
    torch::class_<ProgramHolder>("tracefold", "Program")
        .def_pickle([](const c10::intrusive_ptr<ProgramHolder>& holder) { return save_program(holder); },
                    [](SavedProgram saved) { return load_program(std::move(saved)); });

const torch::jit::RegisterOperators kRunOperator({torch::jit::Operator(
    fmt::format("{}(__torch__.torch.classes.tracefold.Program program, Any[] inputs) -> Any[]", kRunProgram),
    run_program, c10::AliasAnalysisKind::CONSERVATIVE)});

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
  operands.insert(operands.begin(),
                  graph.constant(c10::make_intrusive<ProgramHolder>(std::move(extracted), config)));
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

void compile_parts(Graph& graph, const RuntimeConfig& config) {
  for (const std::vector<Expr*>& part : runtime::partition(graph)) compile_part(graph, part, config);
  graph.release_unread_constants();
}

Profile profile(torch::jit::Module& module, const Example& example, int calls) {
  const at::NoGradGuard no_grad;
  Profile result{.peak_gflops = kernels::measure_peak_gflops()};
  std::vector<std::vector<double>> times;
  for (int call = 0; call < calls; ++call) {
    runtime::Recorder recorder;
    module.forward(example);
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
