#include <tracefold/runtime/weights/packer.h>

#include <tracefold/core/model/model.h>
#include <tracefold/runtime/kernels/matrix/compressed.h>
#include <tracefold/runtime/weights/layer_shape.h>
#include <tracefold/runtime/weights/stored_weights.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace tracefold::runtime {
namespace {

// The constants that hold one tensor, each with its graph.
using Holders = std::vector<std::pair<Graph*, Value*>>;

// In the order of their first use.
std::vector<Holders> holders_by_tensor(std::span<Graph> graphs) {
  std::vector<Holders> all;
  std::unordered_map<Identity, size_t> places;
  for (Graph& graph : graphs) {
    for (Value* constant : constant_tensors(graph)) {
      const auto [place, is_new] = places.try_emplace(identity_of(constant->tensor()), all.size());
      (is_new ? all.emplace_back() : all[place->second]).emplace_back(&graph, constant);
    }
  }
  return all;
}

Uses uses_of(const Holders& holders) {
  Uses uses;
  for (const auto& [graph, constant] : holders) uses.append(constant->uses());
  return uses;
}

void swap_in(const Holders& holders, const at::Tensor& tensor) {
  for (const auto& [graph, constant] : holders) graph->swap_tensor(constant, tensor);
}

at::Tensor placeholder(c10::IntArrayRef sizes, c10::ScalarType dtype) { return at::zeros({}, dtype).expand(sizes); }

std::optional<LayerShape> shape_for(const Use& use) {
  return use.slot == 1 && use.reader->parent()->owner() == nullptr ? LayerShape::of(*use.reader) : std::nullopt;
}

// The layout, if all these uses are as the weight of layers that want the same one.
std::optional<WeightLayout> only_layout(const Uses& uses, WeightLayout (LayerShape::*wanted)() const) {
  std::optional<WeightLayout> only;
  for (const Use& use : uses) {
    const std::optional<LayerShape> shape = shape_for(use);
    if (!shape || (only && *only != (*shape.*wanted)())) return std::nullopt;
    only = (*shape.*wanted)();
  }
  return only;
}

class Packer {
 public:
  Packer(std::span<Graph> graphs, GivenTensors given, Slab& slab)
      : graphs_(graphs), given_(std::move(given)), slab_(&slab) {
    for (PackedPart& part : given_.packed) result_.parts.emplace(identity_of(part.placeholder), std::move(part));
    for (Holders& holders : holders_by_tensor(graphs))
      given_holders_[identity_of(holders.front().second->tensor())] = holders;
  }

  Placeholders run() && {
    for (const Holders& holders : holders_by_tensor(graphs_)) take_sources(holders);
    for (const Holders& holders : holders_by_tensor(graphs_)) {
      const Value& constant = *holders.front().second;
      if (result_.dequantized.contains(identity_of(constant.tensor()))) pack_integers(holders);
      if (is_plain_float(constant) && !result_.dequantized.contains(identity_of(constant.tensor())))
        pack_floats(holders);
    }
    for (const auto& [identity, holders] : given_holders_) {
      swap_in(holders, given_.keep(result_.original(holders.front().second->tensor())));
      result_.parts.erase(identity);
    }
    return std::move(result_);
  }

 private:
  // Replaces the expressions that have these values by constants. Tied layers, and several methods, get the same.
  void take_sources(const Holders& values) {
    std::vector<std::pair<Graph*, Expr*>> sources;
    bool is_multiplied = false;
    for (const auto& [graph, constant] : values) {
      for (const auto& [source, slot] : constant->uses()) {
        if (slot != 0 || source->parent()->owner() != nullptr || !is_stored_weight(*source) ||
            source->result()->pins().any())
          continue;
        sources.emplace_back(graph, source);
        is_multiplied |=
            compressed_format_of(*source) && !std::ranges::all_of(source->result()->uses(), is_as_table);
      }
    }

    std::vector<std::pair<const Expr*, at::Tensor>> made;
    std::vector<at::Tensor> constants;
    for (const auto& [graph, source] : sources) {
      const auto known =
          std::ranges::find_if(made, [&](const auto& other) { return are_alike(*other.first, *source); });
      constants.push_back(known != made.end()
                              ? known->second
                              : made.emplace_back(source, constant_for(*source, is_multiplied)).second);
    }
    std::vector<std::pair<Values, PackedWeight>> packed;
    for (const auto& [source, constant] : made) {
      if (const auto found = result_.compressed.find(identity_of(constant)); found != result_.compressed.end())
        packed.emplace_back(parts_of(*source), found->second.weight);
    }
    for (size_t i = 0; i < sources.size(); ++i) {
      const auto [graph, source] = sources[i];
      if (!constants[i].defined()) continue;
      Graph::replace_uses(source->result(), graph->constant(constants[i], source->operand(0)->name()));
      graph->erase(source);
    }
    for (const auto& [parts, weight] : packed) {
      for (size_t slot = 0; slot < parts.size(); ++slot) give_up_if_unread(*parts[slot], weight, slot);
    }
  }

  bool are_alike(const Expr& a, const Expr& b) const {
    const auto is_same = [&](const Value* x, const Value* y) {
      if (x->is_none() || y->is_none()) return x->is_none() == y->is_none();
      return x->tensor().is_same(y->tensor()) || (a.op() == Op::Dequantize && original(*x).equal(original(*y)));
    };
    return a.op() == b.op() && proven_equal(a.result()->shape(), b.result()->shape()) &&
           compressed_format_of(a) == compressed_format_of(b) &&
           std::ranges::equal(a.operands(), b.operands(), is_same) &&
           (a.op() != Op::Dequantize || gives_integer_weight(a) == gives_integer_weight(b));
  }

  // A dequantize's scales are no part of its panels.
  static Values parts_of(const Expr& source) {
    Values parts{source.operand(0)};
    for (size_t slot = 1; source.op() == Op::Decompress && slot < 3 && !source.operand(slot)->is_none(); ++slot)
      parts.push_back(source.operand(slot));
    return parts;
  }

  // Undefined if it is left to ATen.
  at::Tensor constant_for(const Expr& source, bool is_multiplied) {
    if (const auto format = compressed_format_of(source)) return compress(source, *format, is_multiplied);
    if (source.op() != Op::Dequantize) return {};
    if (!gives_integer_weight(source)) {
      const at::Tensor values = original(*source.operand(0));
      return (source.operand(2)->is_none() ? values : values.sub(original(*source.operand(2))))
          .mul(original(*source.operand(1)));
    }
    at::Tensor weight = placeholder(source.operand(0)->tensor().sizes(), at::kFloat);
    result_.dequantized[identity_of(weight)] = source.operands();
    return weight;
  }

  // If only its rows are looked up, each stays in one piece.
  at::Tensor compress(const Expr& source, kernels::Format format, bool is_multiplied) {
    const int64_t outputs = source.result()->shape().at(0);
    const int64_t inputs = source.result()->shape().at(1);
    WeightLayout layout = WeightLayout::of(kernels::choose_micro_kernel(kernels::Format::F32, {format}), outputs,
                                           2 * kernels::ceil_div(inputs, kernels::kGroup) * units_of_group(format));
    if (!is_multiplied) layout.panels.width = layout.panels.last_width_step = 1;
    CompressedWeight weight{pack(parts_of(source), layout)};
    if (source.op() == Op::Dequantize)
      weight.scales =
          padded_to(original(*source.operand(1)).flatten().expand({outputs}), outputs + kernels::lanes());
    at::Tensor hollow = at::empty({outputs, inputs}, at::device(at::kMeta).dtype(at::kFloat));
    result_.compressed[identity_of(hollow)] = std::move(weight);
    return hollow;
  }

  // The kernels for depthwise layers and for small groups want their bytes in forms that cannot be undone.
  void pack_integers(const Holders& holders) {
    const at::Tensor weight = holders.front().second->tensor();
    const Uses uses = uses_of(holders);
    if (!std::ranges::all_of(uses, [](const Use& use) { return shape_for(use).has_value(); })) {
      swap_in(holders, result_.original(weight));
      result_.dequantized.erase(identity_of(weight));
      return;
    }
    Value* values = result_.dequantized.at(identity_of(weight)).front();
    const auto layout = only_layout(uses, &LayerShape::integer_layout);
    const auto shape = shape_for(uses.front());
    if (layout && shape && shape->groups_of_vector() == 1 && is_unread(*values))
      give_up_if_unread(*values, pack({values}, *layout), 0);
  }

  void pack_floats(const Holders& holders) {
    Uses uses = uses_of(holders);
    Value* constant = holders.front().second;
    if (constant->tensor().dim() == 2) uses.erase(std::ranges::remove_if(uses, is_as_table).begin(), uses.end());
    if (const auto layout = only_layout(uses, &LayerShape::float_layout))
      give_up(holders, pack({constant}, *layout), 0, given_.may_discard_weights);
  }

  // What was given in just this layout stays where it lies.
  PackedWeight pack(const Values& parts, const WeightLayout& layout) {
    const auto first = result_.parts.find(identity_of(parts.front()->tensor()));
    bool is_packed = first != result_.parts.end() && first->second.weight.layout == layout;
    for (size_t slot = 0; is_packed && slot < parts.size(); ++slot) {
      const auto part = result_.parts.find(identity_of(parts[slot]->tensor()));
      is_packed = part != result_.parts.end() && part->second.slot == slot &&
                  part->second.weight.panels == first->second.weight.panels;
    }
    if (is_packed) return first->second.weight;
    std::vector<at::Tensor> tensors;
    for (const Value* part : parts) tensors.push_back(original(*part));
    return PackedWeight::of(layout, tensors, *slab_);
  }

  bool is_unread(const Value& constant) const {
    const auto holders = given_holders_.find(identity_of(constant.tensor()));
    return holders != given_holders_.end() && uses_of(holders->second).empty();
  }

  void give_up_if_unread(const Value& constant, const PackedWeight& weight, size_t slot) {
    if (is_unread(constant))
      give_up(Holders(given_holders_.at(identity_of(constant.tensor()))), weight, slot, false);
  }

  void give_up(const Holders& holders, const PackedWeight& weight, size_t slot, bool may_discard) {
    const at::Tensor tensor = holders.front().second->tensor();
    const PackedPart part{placeholder(tensor.sizes(), tensor.scalar_type()), weight, slot};
    swap_in(holders, part.placeholder);
    if (auto given = given_holders_.extract(identity_of(tensor))) swap_in(given.mapped(), part.placeholder);
    result_.parts.erase(identity_of(tensor));
    result_.parts[identity_of(part.placeholder)] = part;
    // Freeing alone would leave most of it with the heap, beside its packed copy.
    const c10::Storage& storage = tensor.storage();
    if (may_discard || (tensor.use_count() == 1 && storage.use_count() == 1 && storage.resizable()))
      discard_pages(storage.mutable_data(), storage.nbytes());
  }

  at::Tensor original(const Value& constant) const { return result_.original(constant.tensor()); }

  std::span<Graph> graphs_;
  GivenTensors given_;
  Slab* slab_;
  std::unordered_map<Identity, Holders> given_holders_;  // Of the tensors that are not yet given up.
  Placeholders result_;
};

}  // namespace

at::Tensor Placeholders::original(const at::Tensor& tensor) const {
  if (const auto part = parts.find(identity_of(tensor)); part != parts.end())
    return part->second.weight.unpack(part->second.slot, tensor);
  if (const auto operands = dequantized.find(identity_of(tensor)); operands != dequantized.end())
    return original(operands->second[0]->tensor()).mul(original(operands->second[1]->tensor()));
  const auto found = compressed.find(identity_of(tensor));
  if (found == compressed.end()) return tensor;
  at::Tensor floats = at::empty(tensor.sizes(), at::kFloat);
  const kernels::Rows<float> rows{floats.mutable_data_ptr<float>(), floats.size(1)};
  for (int64_t row = 0; row < floats.size(0); ++row) found->second.read_row(row, {rows[row], rows[row + 1]});
  return floats;
}

void CompressedWeight::read_row(int64_t output, std::span<float> out) const {
  kernels::decompress(weight.layout.format, kernels::units_of(weight.layout.panels, weight.panels.get(), output),
                      scales.defined() ? scales.const_data_ptr<float>()[output] : 1, out);
}

Placeholders pack_weights(std::span<Graph> graphs, GivenTensors given, Slab& slab) {
  return Packer(graphs, std::move(given), slab).run();
}

}  // namespace tracefold::runtime
