#include <tracefold/runtime/program.h>

#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/support/error.h>
#include <tracefold/runtime/plan/thread_limit.h>

#include <ATen/core/grad_mode.h>

#include <bit>

namespace tracefold::runtime {
namespace {

// All that a plan depends on.
auto key_of(const Stack& inputs, int threads) {
  constexpr size_t kUsualLength = 64;
  c10::SmallVector<int64_t, kUsualLength> key{threads};
  for (const c10::IValue& input : inputs) {
    if (input.isTensor() && is_addressable(input.toTensor())) {
      const at::Tensor& tensor = input.toTensor();
      key.append({static_cast<int64_t>(tensor.scalar_type()), tensor.dim(),
                  tensor.unsafeGetTensorImpl()->is_wrapped_number() ? 1 : 0});
      key.append(tensor.sizes().begin(), tensor.sizes().end());
      key.append(tensor.strides().begin(), tensor.strides().end());
    } else if (input.isDouble()) {
      key.append({-1, std::bit_cast<int64_t>(input.toDouble())});
    } else if (input.isInt() || input.isBool()) {
      key.append({input.isInt() ? -2 : -3, input.toScalar().toLong()});
    } else if (input.isDevice()) {
      key.append({-4, static_cast<int64_t>(input.toDevice().type()), input.toDevice().index()});
    } else {
      key.push_back(input.isNone() ? -5 : -6);
    }
  }
  return key;
}

// Dequantized weights have become constants.
std::vector<Group> with_steps_only(std::vector<Group> groups) {
  for (Group& group : groups)
    std::erase_if(group.parts,
                  [](const Expr* part) { return part->parent() == nullptr || is_operand_list(*part); });
  return groups;
}

Plan::Output bind_output(Binder& binder, const Value& output) {
  const View* view = binder.view(output);
  if (view == nullptr || (output.pins().any() && view->buffer.kind == Buffer::Kind::Held))
    return {binder[output], true};
  const bool is_ready =
      view->buffer.kind == Buffer::Kind::Held && view->offset == 0 && view->is_dense(row_major(view->rank()));
  return {Binding(std::in_place_type<View>, is_ready ? *view : copy_to_tensor(binder, *view))};
}

}  // namespace

Program::Program(const Graph& graph, std::vector<Group> groups, const Shared& shared, size_t most_kept_bytes)
    : graph_(&graph),
      shared_(&shared),
      groups_(with_steps_only(std::move(groups))),
      values_(graph, groups_),
      most_kept_bytes_(most_kept_bytes),
      plans_(shared.config.max_plans) {
  // The partition has spelled out the core ops whose last bit matters.
  const Sensitivity sensitivity(graph);
  for (const Group& group : groups_) {
    for (size_t i = 0; i < group.parts.size(); ++i) {
      const Expr& part = *group.parts[i];
      const bool is_sensitive = part.callee() != nullptr && !part.results().empty() &&
                                sensitivity.discontinuity_after(*part.result()) != nullptr;
      nodes_.emplace_back(std::span(group.parts).subspan(i), group.origin, is_sensitive, shared);
    }
  }
}

Stack Program::run(Stack inputs) const {
  if (inputs.size() != graph_->inputs().size())
    fail("the program takes {} inputs, not {}", graph_->inputs().size(), inputs.size());
  const c10::NoGradGuard no_grad;
  // Plans are shared, so they must not take after the thread that happens to make them.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const ThreadLimit limit;
  const auto key = key_of(inputs, limit.threads());
  const std::shared_ptr<const Plan> known = plans_.find(key);
  Frame frame(shared_->arenas, known != nullptr ? known->arena_bytes : 0, std::move(inputs));
  std::optional<Mismatch> mismatch = known != nullptr ? known->replay(frame) : std::nullopt;
  if (known != nullptr && !mismatch) return known->results(frame);

  Binder binder(values_, frame, most_kept_bytes_);
  if (mismatch) binder.resume(*known, *std::move(mismatch));
  const auto plan = std::make_shared<const Plan>(bind(binder));
  plans_.keep({key.begin(), key.end()}, plan);
  return plan->results(frame);
}

Plan Program::bind(Binder& binder) const {
  binder.bind_inputs(graph_->inputs());
  try {
    for (size_t next = 0; next < nodes_.size();) {
      for (const size_t end = next + nodes_[next].bind(binder); next < end; ++next)
        binder.release(values_.dying_at(next));
    }
  } catch (...) {
    binder.catch_up();  // As in the original, an earlier step's error comes first.
    throw;
  }
  binder.set_origin("output");
  std::vector<Plan::Output> outputs;
  outputs.reserve(graph_->outputs().size());
  for (const Value* output : graph_->outputs()) outputs.push_back(bind_output(binder, *output));
  return binder.finish(std::move(outputs), shared_->arenas);
}

}  // namespace tracefold::runtime
