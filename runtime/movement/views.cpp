// The ops that only look at memory in another way, and so need no step. Bytes on a grid stay bytes. What is wrong
// or unusual is left to ATen, which has the words for it.
#include <tracefold/core/ops/shape_rules.h>
#include <tracefold/runtime/compile/lowering.h>

#include <ATen/InferSize.h>

namespace tracefold::runtime {
namespace {

using MaybeView = std::optional<View>;

// A reshape that must copy keeps channels innermost if they were, as in a channel shuffle.
MaybeView view_or_copy(Binder& binder, const View& x, const Dims& sizes, bool may_copy) {
  if (MaybeView view = x.reshaped(sizes); view || !may_copy || x.is_constant()) return view;
  const int64_t rank = std::ssize(sizes);
  const bool keeps_pixels =
      rank > 3 && x.rank() > 3 && std::equal(sizes.end() - 2, sizes.end(), x.sizes.end() - 2) &&
      x.order().back() < x.rank() - 2 &&
      View{.sizes = sizes, .strides = dense_strides(sizes, channels_last(rank))}.reshaped(x.sizes);
  View copy = binder.allocate_like(x, sizes, keeps_pixels ? channels_last(rank) : row_major(rank));
  add_copy(binder, x, copy.reshaped(x.sizes).value_or(copy));
  return copy;
}

MaybeView reshape(Binder& binder, const Expr& expr, const View& x) {
  const std::optional<Dims> wanted = binder.known_integers(std::span(expr.operands()).subspan(1));
  if (!wanted) return std::nullopt;
  const at::DimVector sizes = at::infer_size_dv(*wanted, x.numel());
  return view_or_copy(binder, x, Dims(sizes.begin(), sizes.end()), !expr.attrs<ReshapeAttrs>().must_view);
}

MaybeView flatten(Binder& binder, const Expr& expr, const View& x) {
  const auto first = wrap_axis(expr.attrs<AxisPairAttrs>().first, x.rank());
  const auto last = wrap_axis(expr.attrs<AxisPairAttrs>().second, x.rank());
  if (!first || !last || *first > *last) return std::nullopt;
  Dims sizes = x.sizes;
  sizes[*first] = c10::multiply_integers(sizes.begin() + *first, sizes.begin() + *last + 1);
  sizes.erase(sizes.begin() + *first + 1, sizes.begin() + *last + 1);
  return view_or_copy(binder, x, sizes, /*may_copy=*/true);
}

MaybeView squeeze(Binder& /*binder*/, const Expr& expr, const View& x) {
  const auto axis = wrap_axis(expr.attrs<AxisAttrs>().axis, x.rank());
  if (!axis) return std::nullopt;
  return x.sizes[*axis] == 1 ? x.without_axis(*axis) : x;
}

MaybeView unsqueeze(Binder& /*binder*/, const Expr& expr, const View& x) {
  const auto axis = wrap_axis(expr.attrs<AxisAttrs>().axis, x.rank() + 1);
  return axis ? MaybeView(x.with_axis(*axis)) : std::nullopt;
}

MaybeView permute(Binder& /*binder*/, const Expr& expr, const View& x) {
  Dims axes;
  for (const int64_t axis : expr.attrs<AxesAttrs>().axes) axes.push_back(wrap_axis(axis, x.rank()).value_or(-1));
  return std::ranges::is_permutation(axes, row_major(x.rank())) ? MaybeView(x.permuted(axes)) : std::nullopt;
}

MaybeView transpose(Binder& /*binder*/, const Expr& expr, const View& x) {
  const auto first = wrap_axis(expr.attrs<AxisPairAttrs>().first, x.rank());
  const auto second = wrap_axis(expr.attrs<AxisPairAttrs>().second, x.rank());
  if (!first || !second) return std::nullopt;
  Dims axes = row_major(x.rank());
  std::swap(axes[*first], axes[*second]);
  return x.permuted(axes);
}

MaybeView sliced(const View& x, const SliceAttrs& attrs) {
  const auto axis = wrap_axis(attrs.axis, x.rank());
  if (!axis) return std::nullopt;
  const int64_t size = x.sizes[*axis];
  const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t span = place(attrs.end) - place(attrs.start);
  if (span <= 0) return std::nullopt;
  View view = x.narrowed(*axis, place(attrs.start), ((span - 1) / attrs.step) + 1);
  view.strides[*axis] *= std::min(attrs.step, size);
  return view;
}

MaybeView slice(Binder& /*binder*/, const Expr& expr, const View& x) { return sliced(x, expr.attrs<SliceAttrs>()); }

// One whose bounds follow from sizes.
MaybeView computed_slice(Binder& binder, const Expr& expr, const View& x) {
  const std::optional<Dims> given = binder.known_integers(std::span(expr.operands()).subspan(1));
  if (!given || given->size() != 4 || given->back() <= 0) return std::nullopt;
  return sliced(x, {.axis = (*given)[0], .start = (*given)[1], .end = (*given)[2], .step = (*given)[3]});
}

MaybeView select(Binder& /*binder*/, const Expr& expr, const View& x) {
  const auto axis = wrap_axis(expr.attrs<SelectAttrs>().axis, x.rank());
  const auto index = axis ? wrap_axis(expr.attrs<SelectAttrs>().index, x.sizes[*axis]) : std::nullopt;
  return axis && index ? MaybeView(x.narrowed(*axis, *index, 1).without_axis(*axis)) : std::nullopt;
}

MaybeView expand(Binder& binder, const Expr& expr, const View& x) {
  std::optional<Dims> sizes = binder.known_integers(*expr.operand(1));
  if (!sizes || std::ssize(*sizes) < x.rank()) return std::nullopt;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    int64_t& size = (*sizes)[sizes->size() - x.rank() + axis];
    if (size == -1) size = x.sizes[axis];
  }
  const bool fits = std::ranges::all_of(*sizes, [](int64_t size) { return size > 0; }) &&
                    broadcast_sizes(x.sizes, *sizes) == sizes;
  return fits ? MaybeView(x.broadcast_to(*sizes)) : std::nullopt;
}

MaybeView expand_as(Binder& binder, const Expr& expr, const View& x) {
  const View* other = binder.view(*expr.operand(1));
  const bool fits =
      other != nullptr && other->numel() > 0 && broadcast_sizes(x.sizes, other->sizes) == other->sizes;
  return fits ? MaybeView(x.broadcast_to(other->sizes)) : std::nullopt;
}

MaybeView cast(Binder& /*binder*/, const Expr& expr, const View& x) {
  return expr.attrs<CastAttrs>().dtype == (x.encoding.has_bytes() ? at::kFloat : x.dtype) ? MaybeView(x)
                                                                                          : std::nullopt;
}

// Layouts are the kernels' own affair, and the arena is written once. So a copy is made only of what may change.
MaybeView pass_on(Binder& binder, const Expr& expr, const View& x) {
  const bool is_alias = expr.op() != Op::Own && expr.op() != Op::Clone;
  if (is_alias || may_share(expr, *expr.operand(0))) return x;
  return copy_to_tensor(binder, x);
}

template <MaybeView (*kRule)(Binder&, const Expr&, const View&)>
Bind as_view(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) {
    const View* x = binder.view(*expr.operand(0));
    MaybeView result = x != nullptr && x->numel() > 0 ? kRule(binder, expr, *x) : std::nullopt;
    if (!result) return false;
    result->may_round_rows = false;
    binder.bind(*expr.result(), *std::move(result));
    return true;
  };
}

Bind view(Parts& parts, const Shared& shared) {
  static const std::map<Op, decltype(Lowering::compile)> rules = {
      {Op::Reshape, as_view<reshape>},     {Op::Flatten, as_view<flatten>}, {Op::Squeeze, as_view<squeeze>},
      {Op::Unsqueeze, as_view<unsqueeze>}, {Op::Permute, as_view<permute>}, {Op::Transpose, as_view<transpose>},
      {Op::Slice, as_view<slice>},         {Op::Select, as_view<select>},   {Op::Cast, as_view<cast>},
      {Op::Opaque, as_view<expand>}};
  return rules.at(parts.next()->op())(parts, shared);
}

Bind split(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) {
    const auto& attrs = expr.attrs<SplitAttrs>();
    const View* x = binder.view(*expr.operand(0));
    const auto axis = x != nullptr && x->numel() > 0 ? wrap_axis(attrs.axis, x->rank()) : std::nullopt;
    const Ints sizes = axis ? rules::piece_sizes(expr, x->sizes[*axis]) : Ints();
    if (!axis || sizes.empty()) return false;
    int64_t start = 0;
    for (size_t i = 0; i < sizes.size(); start += sizes[i++]) {
      const View piece = x->narrowed(*axis, start, sizes[i]);
      binder.bind(*expr.results()[i], piece.with_layout(piece.sizes, piece.strides));
    }
    return true;
  };
}

Bind size(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) {
    const View* x = binder.view(*expr.operand(0));
    const auto axis = x != nullptr ? wrap_axis(expr.attrs<AxisAttrs>().axis, x->rank()) : std::nullopt;
    if (axis) binder.bind(*expr.result(), bind_constant(x->sizes[*axis]));
    return axis.has_value();
  };
}

// A check of sizes that passes for one call of a plan passes for all.
Bind guard(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  if (!expr.results().empty()) return {};
  return [&expr, is_empty = std::array{expr.blocks()[0]->exprs().empty(), expr.blocks()[1]->exprs().empty()}](
             Binder& binder) {
    const c10::IValue* condition = binder.known(*expr.operand(0));
    return condition != nullptr && is_empty.at(condition->toBool() ? 0 : 1);
  };
}

Bind slice_by_sizes(Parts& parts, const Shared& shared) { return as_view<computed_slice>(parts, shared); }
Bind expand_like(Parts& parts, const Shared& shared) { return as_view<expand_as>(parts, shared); }
Bind pass_through(Parts& parts, const Shared& shared) { return as_view<pass_on>(parts, shared); }

constexpr auto kView = Lowering::Rank::View;
TRACEFOLD_REGISTER_LOWERING(view,
                            .ops = {Op::Reshape, Op::Flatten, Op::Squeeze, Op::Unsqueeze, Op::Permute,
                                    Op::Transpose, Op::Slice, Op::Select, Op::Cast},
                            .aten = "expand", .rank = kView, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(slice_by_sizes, .aten = "slice.Tensor", .rank = kView, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(expand_like, .aten = "expand_as", .rank = kView, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(pass_through, .ops = {Op::Own, Op::Clone, Op::Contiguous, Op::Identity, Op::Needed},
                            .rank = kView, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(split, .ops = {Op::Split}, .rank = kView, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(size, .ops = {Op::Size}, .rank = kView, .keeps_holes = true);
TRACEFOLD_REGISTER_LOWERING(guard, .ops = {Op::If}, .rank = kView, .keeps_holes = true);

}  // namespace
}  // namespace tracefold::runtime
