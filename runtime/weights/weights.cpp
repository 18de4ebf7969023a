#include <tracefold/runtime/weights/weights.h>

#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/forks.h>
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/weights/narrow_sources.h>
#include <tracefold/runtime/weights/narrow_weight.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace tracefold::runtime {
namespace {

const void* identity_of(const Value& constant) {
  return constant.is_constant_tensor() ? constant.constant().unsafeToTensorImpl() : nullptr;
}

at::Tensor placeholder(c10::IntArrayRef sizes) { return at::zeros({}, at::kFloat).expand(sizes); }

bool is_as_weight(const Use& use) { return has_trait(*use.reader, Trait::Layer) && use.slot == 1; }

bool has_finite_sum(const at::Tensor& tensor) {
  float sum = 0;
  kernels::reduce_rows(kernels::Reduction::Sum, {tensor.contiguous().const_data_ptr<float>()}, &sum, 1,
                       tensor.numel());
  return std::isfinite(sum);
}

std::optional<Packing> packing_for(const Use& use) {
  return use.slot == 1 && use.reader->parent()->owner() == nullptr ? packing_of(*use.reader) : std::nullopt;
}

// The constant tensors, in the order of their first use, each with the graphs that hold it.
auto holders_by_tensor(std::span<Graph> graphs) {
  std::vector<std::vector<std::pair<Graph*, Value*>>> all;
  std::unordered_map<const void*, size_t> places;
  std::unordered_set<const Value*> seen;
  for (Graph& graph : graphs) {
    std::vector<Expr*> exprs = graph.exprs();
    exprs.push_back(graph.body().terminator());
    for (const Expr* expr : exprs) {
      for (Value* operand : expr->operands()) {
        if (!operand->is_constant_tensor() || !seen.insert(operand).second) continue;
        const auto [place, is_new] = places.try_emplace(identity_of(*operand), all.size());
        (is_new ? all.emplace_back() : all[place->second]).emplace_back(&graph, operand);
      }
    }
  }
  return all;
}

// The packing, if all that reads the tensor is layers that take it packed, and in one way.
std::optional<Packing> only_packing(const std::vector<std::pair<Graph*, Value*>>& holders) {
  const std::optional<Packing> first = packing_for(holders.front().second->uses().front());
  for (const auto& [graph, constant] : holders) {
    if (!std::ranges::all_of(constant->uses(), [&](const Use& use) { return packing_for(use) == first; }))
      return std::nullopt;
  }
  return first;
}

void swap_in(const std::vector<std::pair<Graph*, Value*>>& holders, const at::Tensor& tensor) {
  for (const auto& [graph, constant] : holders) graph->swap_tensor(constant, tensor);
}

at::Tensor dequantized(const std::array<at::Tensor, 3>& parts) {
  const auto& [values, scale, zero_point] = parts;
  return (zero_point.defined() ? values.sub(zero_point) : values).mul(scale);
}

// Nothing unless they are signed bytes without a zero point, whose scale varies at most along the outputs.
std::optional<IntegerWeight> as_integer_weight(const Expr& layer, const std::array<at::Tensor, 3>& parts) {
  const auto& [values, scale, zero_point] = parts;
  const ConvAttrs attrs = layer.op() == Op::Conv ? layer.attrs<ConvAttrs>() : ConvAttrs();
  const int64_t axis = attrs.transposed ? 1 : 0;
  if (values.scalar_type() != at::kChar || zero_point.defined() || values.dim() < 2) return std::nullopt;
  const bool is_by_output = scale.dim() == values.dim() - axis && scale.numel() == scale.size(0);
  if (scale.numel() != 1 && !is_by_output) return std::nullopt;
  return IntegerWeight{values,
                       scale.flatten().expand({values.size(axis)}).repeat({attrs.transposed ? attrs.groups : 1})};
}

// Freeing alone would leave most of it with the heap, beside its packed copy.
void discard_if_unused(const at::Tensor& tensor, const Loan& loan) {
  const bool is_last_use =
      tensor.use_count() == 1 && tensor.storage().use_count() == 1 && tensor.storage().resizable();
  if (loan.is_gift || is_last_use) discard_pages(tensor.storage().mutable_data(), tensor.storage().nbytes());
}

}  // namespace

bool is_stored_weight(const Expr& expr) {
  if (expr.op() != Op::Dequantize) return NarrowWeight::can_hold(expr);
  const Value& values = *expr.operand(0);
  return values.is_constant_tensor() && values.tensor().is_cpu() && is_plain_float(*expr.operand(1)) &&
         (expr.operand(2)->is_none() || is_plain_float(*expr.operand(2))) &&
         proven_equal(values.shape(), expr.result()->shape());
}

Weights::Weights(std::span<Graph> graphs, const Loan& loan) {
  pack_narrow(graphs, loan);
  for (const Holders& holders : holders_by_tensor(graphs)) {
    if (!only_packing(holders)) swap_in(holders, loan.keep(holders.front().second->tensor()));
  }
  expand_integers(graphs);
  for (const Holders& holders : holders_by_tensor(graphs)) adopt(holders, loan);
}

void Weights::pack_narrow(std::span<Graph> graphs, const Loan& loan) {
  std::unordered_map<Identity, Holders> holders_of;
  for (Holders& holders : holders_by_tensor(graphs)) holders_of[identity_of(*holders.front().second)] = holders;
  for (const auto& [sources, is_multiplied] : find_narrow_sources(graphs)) {
    const Values operands = sources.front().second->operands();
    const auto weight = std::make_shared<const NarrowWeight>(*sources.front().second, is_multiplied, slab_);
    const at::Tensor hollow =
        at::empty({weight->matrix().outputs, weight->matrix().inputs}, at::device(at::kMeta).dtype(at::kFloat));
    narrow_[hollow.unsafeGetTensorImpl()] = weight;
    for (const auto& [graph, source] : sources) {
      Graph::replace_uses(source->result(), graph->constant(hollow, source->operand(0)->name()));
      graph->erase(source);
    }

    for (size_t slot = 0; slot < operands.size(); ++slot) {
      const auto holders = holders_of.find(identity_of(*operands[slot]));
      const auto is_unread = [](const auto& holder) { return holder.second->uses().empty(); };
      if (holders == holders_of.end() || !std::ranges::all_of(holders->second, is_unread)) continue;
      const at::Tensor tensor = operands[slot]->tensor();
      const bool is_held = slot < weight->operand_count();
      swap_in(holders_of.extract(holders).mapped(),
              is_held ? tensor.new_zeros({}).expand(tensor.sizes()) : loan.keep(tensor));
      if (!is_held) continue;
      narrow_parts_[identity_of(*operands[slot])] = {weight.get(), slot};
      discard_if_unused(tensor, {.is_gift = loan.is_gift && tensor.storage().use_count() == 1});
    }
  }
}

void Weights::expand_integers(std::span<Graph> graphs) {
  std::map<std::tuple<Identity, Ints, std::vector<float>>, at::Tensor>
      known;  // Layers that share integers share a constant.
  for (Graph& graph : graphs) {
    for (Expr* expr : graph.body().exprs()) {
      if (expr->op() != Op::Dequantize || !is_stored_weight(*expr) || expr->result()->pins().any()) continue;
      const auto part = [&](size_t slot) {
        return expr->operand(slot)->is_none() ? at::Tensor() : expr->operand(slot)->tensor().contiguous();
      };
      const std::array parts{part(0), part(1), part(2)};
      const std::span scales(parts[1].const_data_ptr<float>(), parts[1].numel());
      at::Tensor own;
      at::Tensor& tensor =
          parts[2].defined()
              ? own
              : known[{identity_of(*expr->operand(0)), parts[1].sizes().vec(), {scales.begin(), scales.end()}}];
      if (!tensor.defined()) tensor = placeholder(parts[0].sizes());
      for (const Use& use : expr->result()->uses()) {
        if (const auto weight = is_as_weight(use) ? as_integer_weight(*use.reader, parts) : std::nullopt)
          integers_.emplace(use.reader, *weight);
      }
      Value* constant = graph.constant(tensor, expr->operand(0)->name());
      quantized_[identity_of(*constant)] = parts;
      Graph::replace_uses(expr->result(), constant);
      graph.erase(expr);
    }
  }
}

void Weights::adopt(const Holders& holders, const Loan& loan) {
  const Value& constant = *holders.front().second;
  const at::Tensor tensor = constant.tensor();
  const std::optional<Packing> only = only_packing(holders);
  if (const auto parts = quantized_.find(identity_of(constant)); parts != quantized_.end()) {
    if (only) return;
    swap_in(holders, dequantized(parts->second));
    quantized_.erase(parts);
    return adopt(holders, {});
  }

  const bool is_weight = is_plain_float(constant) && std::ranges::any_of(constant.uses(), is_as_weight);
  if (only) {
    swap_in(holders, placeholder(tensor.sizes()));
    given_up_[identity_of(constant)] = *only;
  }
  if (is_weight && has_finite_sum(tensor)) finite_.insert(identity_of(constant));
  for (const auto& [graph, holder] : holders) {
    for (const Use& use : holder->uses()) {
      const std::optional<Packing> packing = packing_for(use);
      if (!packing || packed_.contains({identity_of(constant), *packing})) continue;
      auto* panels = static_cast<float*>(slab_.take(packed_floats(tensor, *packing) * sizeof(float)));
      pack(tensor, *packing, panels);
      packed_[{identity_of(constant), *packing}] = panels;
    }
  }
  if (only) discard_if_unused(tensor, loan);
}

const float* Weights::packed(const Expr& layer) const {
  const Value& weight = *layer.operand(1);
  const Packing packing = packing_of(layer).value_or(Packing::Matrix);
  if (!quantized_.contains(identity_of(weight))) return packed_.at({identity_of(weight), packing});
  return derived<float>(weight, "float panels", packed_floats(weight.tensor(), packing),
                        [&](float* panels) { pack(original(weight), packing, panels); });
}

bool Weights::is_finite(const Expr& layer) const { return finite_.contains(identity_of(*layer.operand(1))); }

const IntegerWeight* Weights::integers(const Expr& layer) const {
  const auto found = integers_.find(&layer);
  return found != integers_.end() ? &found->second : nullptr;
}

const NarrowWeight* Weights::narrow(const Value& constant) const {
  const auto found = narrow_.find(identity_of(constant));
  return found != narrow_.end() ? found->second.get() : nullptr;
}

bool Weights::is_placeholder(const Value& constant) const {
  return narrow(constant) != nullptr || quantized_.contains(identity_of(constant)) ||
         given_up_.contains(identity_of(constant));
}

at::Tensor Weights::original(const Value& constant) const {
  if (const NarrowWeight* weight = narrow(constant)) return weight->floats();
  if (const auto part = narrow_parts_.find(identity_of(constant)); part != narrow_parts_.end())
    return part->second.first->operand(part->second.second);
  if (const auto parts = quantized_.find(identity_of(constant)); parts != quantized_.end())
    return dequantized(parts->second);
  const auto found = given_up_.find(identity_of(constant));
  return found != given_up_.end() ? unpack(packed_.at(*found), found->second, constant.tensor().sizes())
                                  : constant.tensor();
}

const void* Weights::derived_bytes(const Value& constant, const std::string& form, size_t bytes,
                                   c10::function_ref<void(void*)> fill) const {
  Derived& entry = [&]() -> Derived& {
    const ForkSafeLock finding(mutex_);
    Derived& found = derived_[{identity_of(constant), form}];
    if (found.memory == nullptr) found.memory = slab_.take(bytes);
    return found;
  }();
  const ForkSafeLock filling(entry.mutex);
  if (!entry.is_filled) fill(entry.memory);
  entry.is_filled = true;
  return entry.memory;
}

size_t Weights::packed_bytes() const {
  const ForkSafeLock lock(mutex_);
  return slab_.taken_bytes();
}

}  // namespace tracefold::runtime
