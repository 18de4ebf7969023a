// What TorchScript knows of compiled programs: the class `tracefold.Program`, and the op that runs one.
#include <tracefold/api/whole_graph.h>
#include <tracefold/driver/targets/cpu/holder.h>
#include <tracefold/runtime/saving/saved_context.h>
#include <tracefold/serving.h>

#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/custom_class.h>

namespace tracefold {
namespace {

void run_program(Stack& stack) {
  constexpr size_t kRoom = 4;  // The call holds its results after its inputs.
  const c10::IValue list = torch::jit::pop(stack);
  Stack call;
  call.reserve(list.toListRef().size() + kRoom);
  call.push_back(torch::jit::pop(stack));
  std::ranges::copy(list.toListRef(), std::back_inserter(call));
  ContextHolder::run(call);
  c10::impl::GenericList outputs(c10::AnyType::get());
  for (c10::IValue& output : call) outputs.push_back(std::move(output));
  stack.emplace_back(std::move(outputs));
}

const auto kProgramClass =
    torch::class_<ContextHolder>("tracefold", "Program")
        .def_pickle(
            [](const c10::intrusive_ptr<ContextHolder>& holder) { return runtime::save_context(*holder->context); },
            [](runtime::SavedContext saved) {
              return c10::make_intrusive<ContextHolder>(runtime::load_context(std::move(saved)));
            });

const torch::jit::RegisterOperators kRunOperator({torch::jit::Operator(
    fmt::format("{}(__torch__.torch.classes.tracefold.Program program, Any[] inputs) -> Any[]", kRunProgram),
    run_program, c10::AliasAnalysisKind::CONSERVATIVE)});

}  // namespace

std::vector<GraphText> programs_in(const c10::IValue& attribute) {
  if (attribute.type() != c10::getCustomClassType<c10::intrusive_ptr<ContextHolder>>()) return {};
  return attribute.toCustomClass<ContextHolder>()->context->printed();
}

Counters counters(const torch::jit::Module& module) {
  const c10::ClassTypePtr& holder_type = c10::getCustomClassType<c10::intrusive_ptr<ContextHolder>>();
  Counters sums;
  // Only the slots of programs are read, since a call may be assigning to any other.
  for (const torch::jit::Module& part : module.modules()) {
    for (size_t slot = 0; slot < part.type()->numAttributes(); ++slot) {
      if (part.type()->getAttribute(slot) != holder_type) continue;
      const runtime::Context& context = *part._ivalue()->getSlot(slot).toCustomClass<ContextHolder>()->context;
      const auto [held, made, hits] = context.plan_counts();
      sums.plans += held;
      sums.plans_made += made;
      sums.hits += hits;
      sums.fallbacks += context.fallbacks();
      sums.arena_bytes += context.kept_bytes();
      sums.weight_bytes += context.weights().packed_bytes();
      sums.shared_bytes += context.weights().shared_bytes();
    }
  }
  return sums;
}

}  // namespace tracefold
