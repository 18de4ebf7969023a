#include <tracefold/core/import/transformers.h>

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/aten/spell_out.h>
#include <tracefold/core/ops/op_info.h>

#include <cmath>

namespace tracefold {
namespace {

constexpr std::string_view kEncoderLayer = "_transformer_encoder_layer_fwd";

bool is_aten_call(const Expr* expr, std::string_view name) { return expr != nullptr && calls_aten(*expr, name); }

// Its rank is proven, so it is no nested tensor.
bool is_dense_batch(const Value& x) { return x.shape().rank() == 3 && x.facts().dtype == at::kFloat; }

// Makes the core ops for either op, whose arguments have mostly the same names.
class Transformer {
 public:
  explicit Transformer(Call& call)
      : call_(&call),
        width_(call.integer(slot("embed_dim"))),
        heads_(call.integer(slot(is_aten_call(&call.expr(), kEncoderLayer) ? "num_heads" : "num_head"))),
        mask_type_(argument("mask")->is_none() ? 0 : call.integer(slot("mask_type"))) {
    call.require(heads_ > 0 && width_ % heads_ == 0 &&
                 (argument("mask")->is_none() || argument("mask")->facts().is_tensor()));
    heads_ = std::max<int64_t>(heads_, 1);
  }

  /// `visible` says which keys exist, as [batch, 1, 1, keys]. It may be null.
  Value* attention(Value* query, Value* key, Value* value, Value* visible = nullptr) {
    std::array parts{query, key, value};
    Value* together = query == key && key == value ? linear(query, "qkv_weight", "qkv_bias") : nullptr;
    for (int64_t i = 0; Value*& part : parts) {
      const auto rows = [&](Value* x, int64_t axis) {
        return call_->make(Op::Slice, {x}, SliceAttrs{axis, i * width_, (i + 1) * width_});
      };
      Value* projected =
          together != nullptr
              ? rows(together, -1)
              : call_->make(Op::Linear, {part, rows(argument("qkv_weight"), 0), rows(argument("qkv_bias"), 0)});
      part = swap_heads(reshape(projected, part, {heads_, width_ / heads_}));
      ++i;
    }
    Value* mixed = argument("mask")->is_none()
                       ? call_->make(Op::Attention, {parts[0], parts[1], parts[2],
                                                     visible != nullptr ? visible : call_->constant({})})
                       : masked_attention(parts[0], parts[1], parts[2]);
    return linear(reshape(swap_heads(mixed), query, {width_}), "proj_weight", "proj_bias");
  }

  Value* encoder_layer(Value* x, Value* visible = nullptr) {
    const bool is_norm_first = call_->flag(slot("norm_first"));
    const bool uses_gelu = call_->flag(slot("use_gelu"));
    const LayerNormAttrs attrs{{width_}, call_->real(slot("eps"))};
    const auto sublayer = [&](int number, const auto& body) {
      const auto norm = [&](Value* y) {
        return call_->make(
            Op::LayerNorm,
            {y, argument(fmt::format("norm_weight_{}", number)), argument(fmt::format("norm_bias_{}", number))},
            attrs);
      };
      Value* sum = call_->make(Op::Add, {body(is_norm_first ? norm(x) : x), x});
      x = is_norm_first ? sum : norm(sum);
    };
    sublayer(1, [&](Value* y) { return attention(y, y, y, visible); });
    sublayer(2, [&](Value* y) {
      return linear(call_->make(uses_gelu ? Op::Gelu : Op::Clamp, {linear(y, "ffn_weight_1", "ffn_bias_1")}),
                    "ffn_weight_2", "ffn_bias_2");
    });
    return x;
  }

 private:
  size_t slot(std::string_view name) const {
    return call_->expr().callee()->schema()->argumentIndexWithName(name).value_or(0);
  }
  Value* argument(std::string_view name) const { return (*call_)[slot(name)]; }

  Value* linear(Value* x, std::string_view weight, std::string_view bias) {
    return call_->make(Op::Linear, {x, argument(weight), argument(bias)});
  }
  Value* swap_heads(Value* x) { return call_->make(Op::Transpose, {x}, AxisPairAttrs{1, 2}); }

  // To the batch and the length of `like`, and then these sizes.
  Value* reshape(Value* x, Value* like, const Ints& sizes) {
    Values operands{x};
    for (const int64_t axis : {0, 1}) {
      const Expr* size = call_->make(Op::Size, {like}, AxisAttrs{axis}, {c10::IntType::get()});
      operands.push_back(size != nullptr ? size->result() : nullptr);
    }
    for (const int64_t size : sizes) operands.push_back(call_->constant(size));
    return call_->make(Op::Reshape, operands);
  }

  // The mask hides a key wherever it is not zero. A query that sees no key gives NaN, as it does in a softmax.
  Value* masked_attention(Value* queries, Value* keys, Value* values) {
    constexpr int64_t kMaskOfKeys = 1;
    Value* hidden = call_->make(Op::Cast, {argument("mask")}, CastAttrs{at::kBool});
    for (int axes = 0; mask_type_ == kMaskOfKeys && axes < 2; ++axes)
      hidden = call_->make(Op::Unsqueeze, {hidden}, AxisAttrs{1});
    Value* terms = call_->make(Op::Opaque, {hidden, call_->constant(-kInfinity), call_->constant(0.0)},
                               OpaqueAttrs{Callee::get("aten::where.Scalar")});
    Value* scores = call_->make(Op::Matmul, {queries, call_->make(Op::Transpose, {keys}, AxisPairAttrs{-2, -1})});
    scores = call_->make(
        Op::Mul, {scores, call_->constant(std::sqrt(static_cast<double>(heads_) / static_cast<double>(width_)))});
    scores = call_->make(Op::Add, {scores, call_->make(Op::Cast, {terms}, CastAttrs{at::kFloat})});
    return call_->make(Op::Matmul, {call_->make(Op::Softmax, {scores}), values});
  }

  Call* call_;
  int64_t width_;
  int64_t heads_;
  int64_t mask_type_;
};

// Whether it is the list of all sizes of x.
bool lists_sizes_of(const Value& list, const Value& x) {
  const Expr* sizes = list.producer();
  if (is_aten_call(sizes, "size")) return sizes->operand(0) == &x && list.uses().size() == 1;
  if (sizes == nullptr || sizes->op() != Op::List || sizes->operands().size() != 3 || list.uses().size() != 1)
    return false;
  return std::ranges::all_of(std::array{0, 1, 2}, [&](int64_t axis) {
    const Value& size = *sizes->operand(axis);
    const Expr* read = size.produced_by(Op::Size);
    return read != nullptr ? read->operand(0) == &x && read->attrs<AxisAttrs>().axis == axis
                           : size.immediate() == x.shape().at(axis);
  });
}

bool is_plain_layer(const Expr& layer) {
  const auto is_settled = [](const Value* operand) {
    return operand->is_constant() || operand->facts().is_tensor();
  };
  const auto count = [&](std::string_view name) { return argument_named(layer, name)->immediate().value_or(0); };
  return argument_named(layer, "mask")->is_none() && std::ranges::all_of(layer.operands(), is_settled) &&
         count("num_heads") > 0 && std::fmod(count("embed_dim"), count("num_heads")) == 0 &&
         !std::isnan(count("eps"));
}

}  // namespace

Value* import_multi_head_attention(Call& call) {
  call.require(is_dense_batch(*call[0]) && is_dense_batch(*call[1]) && is_dense_batch(*call[2]));
  return Transformer(call).attention(call[0], call[1], call[2]);
}

Value* import_encoder_layer(Call& call) {
  call.require(is_dense_batch(*call[0]));
  return Transformer(call).encoder_layer(call[0]);
}

bool unnest_encoder(Graph& graph, Expr& padding) {
  if (!is_aten_call(&padding, "to_padded_tensor")) return false;
  std::vector<Expr*> chain{&padding};  // Backwards.
  while (chain.size() == 1 || (is_aten_call(chain.back(), kEncoderLayer) && is_plain_layer(*chain.back()))) {
    const Value& nested = *chain.back()->operand(0);
    if (nested.uses().size() != 1 || nested.block() != padding.parent()) return false;
    chain.push_back(nested.producer());
  }
  Expr* packing = chain.back();
  if (!is_aten_call(packing, "_nested_tensor_from_mask")) return false;
  Value* x = packing->operand(0);
  const Value& checks_mask = *packing->operand(2);
  if (!is_dense_batch(*x) || !lists_sizes_of(*padding.operand(2), *x) || !checks_mask.is_constant() ||
      checks_mask.constant().toBool())
    return false;

  const auto call = [&](Expr* before, const std::string& name, Values operands) {
    ExprSpec spec = call_of(graph, name, std::move(operands));
    spec.origin = before->origin();
    return graph.insert(before, std::move(spec))->result();
  };
  // The mask only counts the length of each sequence. What is padded may hold anything, even NaN.
  Call first(graph, *packing);
  Value* places =
      call(packing, "aten::cumsum", {call(packing, "aten::ones_like", {packing->operand(1)}), graph.constant(1)});
  Value* exists = call(packing, "aten::le.Tensor",
                       {places, first.make(Op::Sum, {packing->operand(1)}, ReduceAttrs{{1}, true})});
  exists =
      first.make(Op::Reshape, {exists, call(packing, "aten::size.int", {x, graph.constant(0)}), graph.constant(1),
                               graph.constant(1), call(packing, "aten::size.int", {x, graph.constant(1)})});
  Value* is_padded = first.make(
      Op::Transpose, {first.make(Op::Select, {call(packing, "aten::logical_not", {exists})}, SelectAttrs{1, 0})},
      AxisPairAttrs{1, 2});
  x = call(packing, "aten::masked_fill.Scalar", {x, is_padded, graph.constant(0.0)});
  for (Expr* layer : std::span(chain).subspan(1, chain.size() - 2) | std::views::reverse) {
    Call of_layer(graph, *layer);
    x = Transformer(of_layer).encoder_layer(x, exists);
  }
  Graph::replace_uses(padding.result(),
                      call(&padding, "aten::masked_fill.Scalar", {x, is_padded, padding.operand(1)}));
  for (Expr* expr : chain) graph.erase(expr);
  return true;
}

}  // namespace tracefold
