#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/constants.h>
#include <tracefold/passes/common/layer.h>

#include <ATen/ops/eye.h>
#include <ATen/ops/zeros.h>

namespace tracefold {
namespace {

// One term of the sum, as a convolution.
struct Branch {
  at::Tensor weight;
  PerAxis bias;
  ConvAttrs attrs;

  static Branch of(const Layer& layer) {
    return {layer.weight().to(at::kCPU, at::kDouble), layer.bias(), layer.attrs()};
  }

  // `map(x)`, with the groups of `like`.
  static Branch of(const Affine& map, const Layer& like) {
    const int64_t width = like.weight().size(1);
    const size_t rank = like.spatial_rank();
    Ints sizes{like.outputs(), width};
    sizes.resize(rank + 2, 1);
    const at::Tensor weight = at::eye(width, at::kDouble)
                                  .repeat({like.attrs().groups, 1})
                                  .mul(map.scale.vector(like.outputs()).unsqueeze(1));
    return {weight.view(sizes),
            map.shift,
            {Ints(rank, 1), Ints(rank), Ints(rank), Ints(rank, 1), Ints(rank), like.attrs().groups}};
  }

  int64_t taps(size_t axis) const { return weight.size(static_cast<int64_t>(axis) + 2); }
  // Where the first and last taps lie, from the input position of an output element.
  int64_t first(size_t axis) const { return -attrs.pad_begin[axis]; }
  int64_t last(size_t axis) const { return first(axis) + (attrs.dilation[axis] * (taps(axis) - 1)); }
  // By how much the output is smaller than the input, before the stride.
  int64_t lost(size_t axis) const { return last(axis) - attrs.pad_end[axis]; }
};

Checked<Branch> merge(const Branch& a, const Branch& b) {
  if (a.attrs.transposed || b.attrs.transposed) return decline("a branch is a transposed convolution");
  if (a.attrs.stride != b.attrs.stride || a.attrs.groups != b.attrs.groups ||
      a.weight.sizes().slice(0, 2) != b.weight.sizes().slice(0, 2)) {
    return decline("the branches differ in stride, groups or channels");
  }
  ConvAttrs attrs = a.attrs;
  Ints sizes = a.weight.sizes().vec();
  for (size_t axis = 0; axis < attrs.stride.size(); ++axis) {
    const int64_t step = (a.taps(axis) > 1 ? a : b).attrs.dilation[axis];
    if (a.lost(axis) != b.lost(axis) || (a.first(axis) - b.first(axis)) % step != 0 ||
        (b.taps(axis) > 1 && b.attrs.dilation[axis] != step)) {
      return decline("the taps of the branches are not aligned");
    }
    const int64_t last = std::max(a.last(axis), b.last(axis));
    attrs.dilation[axis] = step;
    attrs.pad_begin[axis] = std::max(a.attrs.pad_begin[axis], b.attrs.pad_begin[axis]);
    attrs.pad_end[axis] = last - a.lost(axis);
    sizes[axis + 2] = ((last + attrs.pad_begin[axis]) / step) + 1;
  }
  if (2 * c10::multiply_integers(sizes) > 3 * (a.weight.numel() + b.weight.numel())) {
    return decline("one convolution would do far more work than the two");
  }
  const at::Tensor weight = at::zeros(sizes, at::kDouble);
  for (const Branch* branch : {&a, &b}) {
    at::Tensor window = weight;
    for (size_t axis = 0; axis < attrs.stride.size(); ++axis) {
      window =
          window.narrow(static_cast<int64_t>(axis) + 2,
                        (branch->first(axis) + attrs.pad_begin[axis]) / attrs.dilation[axis], branch->taps(axis));
    }
    window.add_(branch->weight);
  }
  return Branch{weight, a.bias + b.bias, attrs};
}

class MergeParallelConvs final : public ForwardPass {
  const Pattern x_ = is_var();
  const Pattern first_ = is_op(Trait::Layer, {x_});
  const Pattern second_ = is_op(Trait::Layer, {x_});
  const Pattern affine_ = is_affine(x_);

  Pattern pattern() const override { return first_ + (second_ | affine_ | x_); }

  Checked<Branch> other_branch(const Match& match, const Layer& first, Rewriter& rewriter) const {
    if (match.has(second_)) {
      const Checked<Layer> second = Layer::of(match.expr(second_));
      return second ? Checked<Branch>(Branch::of(*second)) : second.why();
    }
    const Checked<Affine> map = match.has(affine_) ? Affine::of(match.expr(affine_), rewriter) : Affine{};
    if (!map) return map.why();
    if (first.inputs() != first.outputs() || first.attrs().transposed)
      return decline("the branches differ in shape");
    if (!map->fits(first.channel_axis()))
      return decline("the constants vary along an axis other than the channels");
    return Branch::of(*map, first);
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    if (match.root_expr().operand(0) == match.root_expr().operand(1)) return Outcome::ignored();
    const Checked<Layer> first = Layer::of(match.expr(first_));
    if (!first) return first.why();
    const Checked<Branch> second = other_branch(match, *first, rewriter);
    if (!second) return second.why();
    const Checked<Branch> merged = merge(Branch::of(*first), *second);
    if (!merged) return merged.why();
    const Checked<at::Tensor> weight = round_to(merged->weight, first->weight().options());
    if (!weight) return weight.why();
    const Checked<Value*> bias = first->make_bias(merged->bias, rewriter);
    if (!bias) return bias.why();

    const Op op = first->expr().op();
    const Values operands{match[x_], rewriter.constant(*weight, first->expr().operand(1)->name()), *bias};
    return rewriter.replace(match.root(),
                            rewriter.create(op, operands, op == Op::Conv ? Attrs(merged->attrs) : Attrs()));
  }
};

TRACEFOLD_REGISTER_PASS(
    MergeParallelConvs,
    {.summary = "Turns a sum of layers of one input, or of a layer and its input, into one layer",
     .example = "conv3x3(x) + conv1x1(x) + batch_norm(x)  =>  conv3x3(x)",
     .required = {"AttrToConstant"},
     .after = {"FuseConvBn", "FoldPad"}});

}  // namespace
}  // namespace tracefold
