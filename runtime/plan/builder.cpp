#include <tracefold/runtime/plan/builder.h>

#include <tracefold/core/support/error.h>
#include <tracefold/runtime/plan/arena.h>

#include <ATen/Parallel.h>

#include <algorithm>

namespace tracefold::runtime {

Builder::Builder(const Graph& graph, const Weights& weights, const RuntimeConfig& config, const Stack& inputs,
                 Widen widen)
    : weights_(&weights),
      config_(&config),
      widen_(widen),
      threads_(at::get_num_threads()),
      placements_(find_placements(graph)),
      bindings_(graph.value_count()) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = *graph.inputs().at(i);
    if (inputs[i].isTensor()) {
      bind(input, add_buffer({.kind = Buffer::Kind::Input, .place = i}, inputs[i].toTensor()));
    } else {
      bind_static(input, inputs[i]);
    }
  }
}

int64_t Builder::tasks_for(double cycles) const {
  constexpr double kLeastCyclesOfTask = 5000;
  return static_cast<int64_t>(std::clamp(cycles / kLeastCyclesOfTask, 1.0, static_cast<double>(threads_)));
}

const c10::IValue& Builder::static_value(const Value& value) const {
  return value.is_constant() ? value.constant() : std::get<c10::IValue>(bindings_[value.id()]);
}

View Builder::view(const Value& value) {
  if (is_static(value)) return constant(static_value(value).toTensor());
  const View& stored = held(value);
  if (!stored.grid.has_bytes()) return stored;
  const auto known = std::ranges::find(widened_, stored, &std::pair<View, View>::first);
  return known != widened_.end() ? known->second : widened_.emplace_back(stored, widen_(*this, stored)).second;
}

std::optional<View> Builder::stored_view(const Value& value) const {
  const View* stored = value.is_constant() ? nullptr : std::get_if<View>(&bindings_[value.id()]);
  const bool is_usable =
      stored != nullptr && (stored->is_float() || (stored->grid.has_bytes() && stored->numel() > 0));
  return is_usable ? std::optional(*stored) : std::nullopt;
}

std::optional<View> Builder::float_view(const Value& value) {
  if (is_static(value) && !(static_value(value).isTensor() && is_addressable(static_value(value).toTensor())))
    return std::nullopt;
  View found = view(value);
  return found.is_float() ? std::optional(std::move(found)) : std::nullopt;
}

void Builder::bind_like(const Value& value, const Value& other) {
  bindings_[value.id()] = other.is_constant() ? other.constant() : bindings_[other.id()];
}

View Builder::add_buffer(Buffer buffer, const at::Tensor& like) {
  if (!is_addressable(like)) fail("a plan cannot hold this kind of tensor");
  plan_.buffers.push_back(std::move(buffer));
  return {plan_.buffers.size() - 1, 0, like.sizes().vec(), like.strides().vec(), like.scalar_type()};
}

View Builder::constant(const at::Tensor& tensor) {
  return add_buffer({.kind = Buffer::Kind::Constant, .constant = tensor}, tensor);
}

View Builder::expect_allocation(const at::Tensor& like) {
  return add_buffer({.kind = Buffer::Kind::Allocated}, like);
}

View Builder::allocate(const Ints& sizes, const Ints& order, c10::ScalarType dtype) {
  plan_.buffers.push_back({.bytes = c10::multiply_integers(sizes) * c10::elementSize(dtype)});
  return {plan_.buffers.size() - 1, 0, sizes, dense_strides(sizes, order), dtype};
}

View Builder::allocate(const Ints& sizes, const Ints& order, kernels::Grid grid) {
  View view = allocate(sizes, order, grid.has_bytes() ? at::kByte : at::kFloat);
  view.grid = grid;
  return view;
}

View Builder::allocate_like(const View& like, const Ints& sizes, const Ints& order) {
  return like.grid.has_bytes() ? allocate(sizes, order, like.grid) : allocate(sizes, order, like.dtype);
}

View Builder::allocate_result(const Value& value, const Ints& sizes, const Ints& order, kernels::Grid grid) {
  View result = allocate(sizes, order, grid);
  const auto placement = placements_.find(&value);
  if (placement != placements_.end() && result.rank() > 2 && sizes[1] == value.shape().at(1) &&
      result.has_strides(dense_strides(sizes, channels_last(result.rank())))) {
    const auto [whole, first_channel] = placement->second;
    Ints home_sizes = sizes;
    home_sizes[1] = whole->shape().at(1);
    if (!homes_.contains(whole)) homes_[whole] = allocate(home_sizes, channels_last(result.rank()), grid);
    if (homes_[whole].sizes == home_sizes && homes_[whole].grid == grid)
      result = homes_[whole].narrowed(1, first_channel, sizes[1]);
  }
  bind(value, result);
  return result;
}

void Builder::add_step(std::string kernel, double flops, const std::vector<View>& views,
                       std::function<void(Frame&)> run) {
  for (const View& used : views) {
    Buffer& buffer = plan_.buffers[used.buffer];
    buffer.last_step = plan_.steps.size();
    buffer.first_step = std::min(buffer.first_step, buffer.last_step);
  }
  plan_.steps.push_back({{origin_, std::move(kernel), flops}, std::move(run)});
}

Plan Builder::finish() && {
  for (size_t i = 0; i < plan_.buffers.size(); ++i) {
    const auto is_this = [&](const auto& output) {
      return std::holds_alternative<size_t>(output) && std::get<size_t>(output) == i;
    };
    Buffer& buffer = plan_.buffers[i];
    if (buffer.kind == Buffer::Kind::Allocated && std::ranges::none_of(plan_.outputs, is_this))
      plan_.steps[buffer.last_step].frees.push_back(i);
  }
  lay_out_arena(plan_);
  return std::move(plan_);
}

}  // namespace tracefold::runtime
