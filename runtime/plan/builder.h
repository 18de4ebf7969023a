#pragma once

#include <tracefold/core/pass/config.h>
#include <tracefold/runtime/plan/grids.h>
#include <tracefold/runtime/plan/placement.h>
#include <tracefold/runtime/plan/plan.h>
#include <tracefold/runtime/weights.h>

namespace tracefold::runtime {

/// A plan in the making. Each value of the graph is bound either to a view, or to what it is, if that follows from
/// the shapes of the inputs alone. Such a value is called static.
class Builder {
 public:
  /// Adds the step that turns bytes on a grid into floats.
  using Widen = View (*)(Builder&, const View&);

  Builder(const Graph& graph, const Weights& weights, const RuntimeConfig& config, const Stack& inputs,
          Widen widen);

  const Weights& weights() const { return *weights_; }
  const RuntimeConfig& config() const { return *config_; }
  /// Into how many tasks it pays to split work that takes one core about this many cycles.
  int64_t tasks_for(double cycles) const;

  bool is_static(const Value& value) const {
    return value.is_constant() || std::holds_alternative<c10::IValue>(bindings_[value.id()]);
  }
  const c10::IValue& static_value(const Value& value) const;
  /// Of a tensor, static or not. One that is held in bytes is turned into floats, once.
  View view(const Value& value);
  /// Of a tensor that is not static, as it is held.
  const View& held(const Value& value) const { return std::get<View>(bindings_[value.id()]); }
  /// Nothing unless it is a tensor that is not static, with at least one float, or byte on a grid.
  std::optional<View> stored_view(const Value& value) const;
  /// Nothing unless it is a tensor that kernels can work on.
  std::optional<View> float_view(const Value& value);

  void bind(const Value& value, View view) { bindings_[value.id()] = std::move(view); }
  void bind_static(const Value& value, c10::IValue known) { bindings_[value.id()] = std::move(known); }
  void bind_like(const Value& value, const Value& other);

  View constant(const at::Tensor& tensor);
  /// In the arena.
  View allocate(const Ints& sizes, const Ints& order, c10::ScalarType dtype = at::kFloat);
  /// Floats, or bytes on a grid.
  View allocate(const Ints& sizes, const Ints& order, kernels::Grid grid);
  View allocate_like(const View& like, const Ints& sizes, const Ints& order);
  /// The same for a value, which is bound to them. They lie inside a concat's result if that spares a copy.
  View allocate_result(const Value& value, const Ints& sizes, const Ints& order, kernels::Grid grid = {});
  /// A buffer that a step gets from ATen, laid out like this tensor.
  View expect_allocation(const at::Tensor& like);

  /// Names the steps that are added from now on.
  void set_origin(std::string origin) { origin_ = std::move(origin); }
  /// `views` are all that it reads and writes.
  void add_step(std::string kernel, double flops, const std::vector<View>& views, std::function<void(Frame&)> run);

  /// The buffer must have come from `expect_allocation`.
  void add_output(const View& view) { plan_.outputs.emplace_back(view.buffer); }
  void add_output(const c10::IValue& number) { plan_.outputs.emplace_back(number); }
  Plan finish() &&;

 private:
  View add_buffer(Buffer buffer, const at::Tensor& like);

  const Weights* weights_;
  const RuntimeConfig* config_;
  Widen widen_;
  int64_t threads_;
  std::vector<std::pair<View, View>> widened_;
  std::unordered_map<const Value*, Placement> placements_;
  std::unordered_map<const Value*, View> homes_;
  std::vector<std::variant<std::monostate, View, c10::IValue>> bindings_;
  std::string origin_;
  Plan plan_;
};

}  // namespace tracefold::runtime
