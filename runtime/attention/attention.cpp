// Attention in its spellings: the core op, the ATen op with grouped queries, and the products and softmax written
// out.
#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/attention/heads.h>
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/matrix/batches.h>

namespace tracefold::runtime {
namespace {

// An attention op, or the same spelled out.
struct Spelling {
  const Value* queries = nullptr;
  const Value* keys = nullptr;
  const Value* values = nullptr;
  const Value* mask = nullptr;
  const Value* result = nullptr;
  std::optional<double> scale = 1;  // Nothing for one over the root of the width.
  int64_t softmax_axis = -1;
  bool is_causal = false;
  bool is_whole = false;
  bool has_groups = false;   // Several heads of queries may share one of keys and values.
  bool is_repeated = false;  // The reshapes that give the keys and the values are left out.
};

bool is_consistent(const Attention& attention, bool has_groups) {
  const auto& [queries, keys, values] = std::tie(attention.queries, attention.keys, attention.values);
  const int64_t rank = queries.rank();
  const auto fits_heads = [&](const View& view) {
    if (view.rank() != rank) return false;
    const bool is_shared = has_groups && rank > 2 && queries.sizes[rank - 3] % view.sizes[rank - 3] == 0;
    return std::equal(view.sizes.begin(), view.sizes.end() - (is_shared ? 3 : 2), queries.sizes.begin());
  };
  return fits_heads(keys) && fits_heads(values) && keys.sizes.back() == queries.sizes.back() &&
         values.sizes[rank - 2] == attention.key_count() &&
         (!attention.mask ||
          broadcast_sizes(attention.mask->sizes, attention.score_sizes()) == attention.score_sizes());
}

std::optional<Spelling> take_whole(Parts& parts) {
  const Expr& expr = parts.advance();
  const auto [scale, causal] = expr.attrs<AttentionAttrs>();
  const Value* mask = expr.operand(3)->is_none() ? nullptr : expr.operand(3);
  if (causal && mask != nullptr) return std::nullopt;
  return Spelling{expr.operand(0),
                  expr.operand(1),
                  expr.operand(2),
                  mask,
                  expr.result(),
                  scale != 0 ? std::optional(scale) : std::nullopt,
                  -1,
                  causal,
                  true};
}

// With grouped queries it is no core op, whose heads all have their own keys.
std::optional<Spelling> take_grouped(Parts& parts) {
  const Expr& expr = parts.advance();
  const auto is_fixed = [&](std::string_view name) { return argument_named(expr, name)->is_constant(); };
  const Value* mask = argument_named(expr, "attn_mask");
  if (has_effect(expr) || !is_fixed("is_causal") || !is_fixed("scale") || !is_fixed("enable_gqa"))
    return std::nullopt;
  const bool causal = argument_named(expr, "is_causal")->constant().toBool();
  if (causal && !mask->is_none()) return std::nullopt;
  return Spelling{expr.operand(0),
                  expr.operand(1),
                  expr.operand(2),
                  mask->is_none() ? nullptr : mask,
                  expr.result(),
                  argument_named(expr, "scale")->immediate(),
                  -1,
                  causal,
                  true,
                  argument_named(expr, "enable_gqa")->constant().toBool()};
}

// matmul, multiply by a number, add of a mask, softmax, matmul
std::optional<Spelling> take_spelled_out(Parts& parts) {
  const Expr& scores = parts.advance();
  Spelling spelling{scores.operand(0), scores.operand(1)};
  if (parts.is_read_by(Op::Mul) && parts.other_operand().is_immediate()) {
    spelling.scale = parts.other_operand().immediate();
    parts.advance();
  }
  if (parts.is_read_by(Op::Add)) {
    spelling.mask = &parts.other_operand();
    parts.advance();
  }
  if (!parts.is_read_by(Op::Softmax)) return std::nullopt;
  spelling.softmax_axis = parts.advance().attrs<AxisAttrs>().axis;
  if (!parts.is_read_by(Op::Matmul) || !parts.flows_on()) return std::nullopt;
  spelling.values = parts.advance().operand(1);
  spelling.result = &parts.result();
  return spelling;
}

// Each head once, if the reshape merges the heads with an axis along which they only repeat.
std::optional<View> before_repeating(const Binder& binder, const Expr& reshape, int64_t heads) {
  const View* x = binder.floats(*reshape.operand(0));
  if (x == nullptr || x->rank() != 5 || x->strides[2] != 0 || x->sizes[1] * x->sizes[2] != heads ||
      reshape.attrs<ReshapeAttrs>().must_view ||
      binder.known_integers(std::span(reshape.operands()).subspan(1)) !=
          Dims{x->sizes[0], heads, x->sizes[3], x->sizes[4]})
    return std::nullopt;
  return x->without_axis(2);
}

std::optional<Attention> find_operands(const Binder& binder, const Spelling& spelling) {
  const View* queries = binder.floats(*spelling.queries);
  if (queries == nullptr || queries->rank() < 2 ||
      wrap_axis(spelling.softmax_axis, queries->rank()) != queries->rank() - 1)
    return std::nullopt;
  const auto find = [&](const Value& value) -> std::optional<View> {
    if (spelling.is_repeated) return before_repeating(binder, *value.producer(), queries->sizes[1]);
    return binder.floats(value) != nullptr ? std::optional(*binder.floats(value)) : std::nullopt;
  };
  const std::optional<View> keys = find(*spelling.keys);
  const std::optional<View> values = find(*spelling.values);
  if (!keys || !values) return std::nullopt;
  Attention attention{*queries,
                      spelling.is_whole ? *keys : transposed(*keys),
                      *values,
                      std::nullopt,
                      static_cast<float>(spelling.scale.value_or(1 / std::sqrt(queries->sizes.back()))),
                      spelling.is_causal,
                      spelling.is_whole};
  if (spelling.mask != nullptr) {
    const View* mask = binder.view(*spelling.mask);
    if (mask == nullptr || (!mask->has_floats() && (!spelling.is_whole || mask->dtype != at::kBool)))
      return std::nullopt;
    attention.mask = *mask;
  }
  return is_consistent(attention, spelling.has_groups) ? std::optional(std::move(attention)) : std::nullopt;
}

// reshape of the keys, reshape of the values, attention
std::optional<Spelling> take_repeated(Parts& parts) {
  std::vector<const Expr*> repeats;
  while (parts.next() != nullptr && parts.next()->op() == Op::Reshape && parts.next()->result()->uses().size() == 1)
    repeats.push_back(&parts.advance());
  std::optional<Spelling> spelling =
      !repeats.empty() && parts.is_read_by(Op::Attention) ? take_whole(parts) : std::nullopt;
  if (!spelling ||
      !std::ranges::is_permutation(repeats, std::array{spelling->keys->producer(), spelling->values->producer()}))
    return std::nullopt;
  spelling->has_groups = spelling->is_repeated = true;
  return spelling;
}

Bind attention(Parts& parts, const Shared& /*shared*/) {
  static const std::map<Op, std::optional<Spelling> (*)(Parts&)> takers{{Op::Attention, take_whole},
                                                                        {Op::Opaque, take_grouped},
                                                                        {Op::Matmul, take_spelled_out},
                                                                        {Op::Reshape, take_repeated}};
  std::optional<Spelling> spelling = takers.at(parts.next()->op())(parts);
  if (!spelling) return {};
  return [spelling = *std::move(spelling), precision = parts.result().producer()->precision()](Binder& binder) {
    std::optional<Attention> operands = find_operands(binder, spelling);
    if (!operands) return false;
    operands->precision = precision;
    add_attention(binder, *std::move(operands), *spelling.result);
    return true;
  };
}

TRACEFOLD_REGISTER_LOWERING(attention, .ops = {Op::Attention, Op::Matmul, Op::Reshape},
                            .aten = "scaled_dot_product_attention", .keeps_holes = true);

}  // namespace
}  // namespace tracefold::runtime
