#include <tracefold/runtime/program.h>

#include <tracefold/core/ir/copy.h>
#include <tracefold/runtime/lower/lower.h>

#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>

#include <bit>

namespace tracefold::runtime {
namespace {

// All that a plan depends on. Nothing if an input is of a kind that plans do not take.
std::optional<Ints> key_of(const Stack& inputs) {
  Ints key{at::get_num_threads()};
  for (const c10::IValue& input : inputs) {
    if (input.isTensor()) {
      const at::Tensor& tensor = input.toTensor();
      if (!is_addressable(tensor)) return std::nullopt;
      key.insert(key.end(), {static_cast<int64_t>(tensor.scalar_type()), tensor.dim(),
                             tensor.unsafeGetTensorImpl()->is_wrapped_number() ? 1 : 0});
      key.insert(key.end(), tensor.sizes().begin(), tensor.sizes().end());
      key.insert(key.end(), tensor.strides().begin(), tensor.strides().end());
    } else if (input.isDouble()) {
      key.insert(key.end(), {-1, std::bit_cast<int64_t>(input.toDouble())});
    } else if (input.isInt() || input.isBool()) {
      key.insert(key.end(), {input.isInt() ? -2 : -3, input.toScalar().toLong()});
    } else if (!input.isDevice() || !input.toDevice().is_cpu()) {
      return std::nullopt;
    }
  }
  return key;
}

}  // namespace

Program::Source::Source(Graph& graph) {
  GraphText printed = print(graph);
  text = std::move(printed.text);
  for (const at::Tensor& tensor : printed.tensors) tensors.push_back(graph.constant(tensor));
}

Program::Program(Graph graph, const RuntimeConfig& config)
    : graph_(std::move(graph)),
      source_(graph_),
      config_(config),
      weights_(graph_),
      plans_(config.max_plans),
      arenas_(config.max_arena_bytes) {}

GraphText Program::printed() const {
  GraphText printed{source_.text};
  for (const Value* constant : source_.tensors) printed.tensors.push_back(weights_.original(*constant));
  return printed;
}

Stack Program::run(const Stack& inputs) const {
  const c10::NoGradGuard no_grad;
  // Plans are shared, so they must not take after the thread that happens to make them.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const std::shared_ptr<const Plan> plan = plan_for(inputs);
  if (plan == nullptr) return interpret(inputs);
  Pages arena = arenas_.take(plan->arena_bytes + kernels::kByteSlack);
  std::optional<Stack> outputs = plan->run(inputs, arena.data());
  arenas_.give_back(std::move(arena));
  return outputs ? *std::move(outputs) : interpret(inputs);
}

Graph Program::unpacked_graph() const {
  Graph copy;
  Copier copier(copy);
  for (const Expr* expr : graph_.exprs()) {
    for (const Value* operand : expr->operands()) {
      if (operand->is_constant_tensor() && operand->uses().front().reader == expr)
        copier.map(operand, copy.constant(weights_.original(*operand), operand->name()));
    }
  }
  copier.copy(graph_.body(), copy.body());
  return copy;
}

std::shared_ptr<const Plan> Program::plan_for(const Stack& inputs) const {
  const std::optional<Ints> key = key_of(inputs);
  return key ? plans_.find_or_make(*key, [&] { return make_plan(graph_, weights_, config_, inputs); }) : nullptr;
}

Stack Program::interpret(const Stack& inputs) const {
  ++fallbacks_;
  Recorder::note({.origin = "", .kernel = "reference interpreter"});
  Stack outputs = Interpreter(unpacked_graph()).run(inputs);
  for (c10::IValue& output : outputs) {
    if (output.isTensor()) output = output.toTensor().clone(at::MemoryFormat::Contiguous);
  }
  return outputs;
}

}  // namespace tracefold::runtime
