#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/layer.h>
#include <tracefold/passes/common/reshapes.h>

namespace tracefold {
namespace {

bool is_one_pixel(const Shape& shape, int64_t spatial_rank) {
  return !shape.open && std::all_of(shape.dims.end() - std::min(spatial_rank, shape.min_rank()), shape.dims.end(),
                                    [](Dim dim) { return dim == 1; });
}

class ConvToLinear final : public ForwardPass {
  Pattern pattern() const override {
    return is_op(Op::Conv).where("a convolution of one pixel", [](const Value& value) {
      return is_one_pixel(value.producer()->operand(0)->shape(),
                          std::ssize(value.producer()->attrs<ConvAttrs>().stride));
    });
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Expr& conv = match.root_expr();
    const Checked<Layer> layer = Layer::of(conv);
    if (!layer) return layer.why();
    const ConvAttrs& attrs = layer->attrs();
    if (attrs.groups > 1 || attrs.transposed) return decline("it is grouped or transposed");
    if (!is_one_pixel(match.root()->shape(), layer->spatial_rank()))
      return decline("its padding makes the output larger than one pixel");

    // One tap meets the pixel; the others lie in the padding.
    at::Tensor matrix = layer->weight();
    for (int64_t axis = 0; axis < layer->spatial_rank(); ++axis) {
      const int64_t tap = attrs.pad_begin[axis] / attrs.dilation[axis];
      if (attrs.pad_begin[axis] % attrs.dilation[axis] != 0 || tap >= matrix.size(2))
        return decline("no tap meets the pixel");
      matrix = matrix.select(2, tap);
    }
    if (!layer->weight().isfinite().all().item<bool>()) return decline("its weight is not finite");
    Value* flat = rewriter.create(Op::Flatten, {layer->input()}, AxisPairAttrs{layer->channel_axis(), -1});
    Value* weight = rewriter.constant(matrix.contiguous(), conv.operand(1)->name());
    Value* linear = rewriter.create_at(conv, Op::Linear, {flat, weight, conv.operand(2)});
    Value* pixel = reshape_to(linear, match.root()->shape(), rewriter);
    return pixel != nullptr ? rewriter.replace(match.root(), pixel)
                            : decline("the shape of its result is not known well enough");
  }
};

TRACEFOLD_REGISTER_PASS(ConvToLinear,
                        {.summary = "Turns a convolution of a map that is proven to be one pixel into a linear",
                         .example = "conv(global_pool(x), w)  =>  reshape(linear(flatten(global_pool(x)), w))",
                         .required = {"AttrToConstant"},
                         .after = {"FuseConvBn", "FoldBias", "BackwardFoldScale", "ReduceToGlobalPool"}});

}  // namespace
}  // namespace tracefold
