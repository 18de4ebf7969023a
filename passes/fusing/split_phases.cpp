// With a stride of s, every s-th result of a transposed convolution meets the same taps. Those s phases are the
// outputs of one plain convolution, whose results then interleave. A layer with one output, such as an inverse
// STFT, so gets enough of them to fill the vectors of a matrix product.
#include <tracefold/matcher/pattern_pass.h>
#include <tracefold/passes/common/fusion.h>
#include <tracefold/passes/common/layer.h>

#include <ATen/ops/constant_pad_nd.h>

namespace tracefold {
namespace {

bool has_few_outputs(const Value& value) {
  constexpr int64_t kLeastOutputs = 16;
  const auto& attrs = value.producer()->attrs<ConvAttrs>();
  const Dim outputs = value.producer()->operand(1)->shape().at(1);
  return attrs.transposed && attrs.stride.size() == 1 && attrs.stride[0] > 1 && is_number(outputs) &&
         outputs < kLeastOutputs;
}

// From [group * input, output, tap * phase] to [group * output * phase, input, tap], with the taps reversed.
at::Tensor weight_of_phases(const at::Tensor& weight, int64_t groups, int64_t phases, int64_t taps) {
  return at::constant_pad_nd(weight, {0, (taps * phases) - weight.size(2)})
      .reshape({groups, -1, weight.size(1), taps, phases})
      .permute({0, 2, 4, 1, 3})
      .flip(-1)
      .flatten(0, 2)
      .contiguous();
}

class SplitPhases final : public ForwardPass {
  Pattern pattern() const override {
    return is_op(Op::Conv).where("a transposed convolution of a signal, with few outputs", has_few_outputs);
  }

  Outcome rewrite(const Match& match, Rewriter& rewriter) const override {
    Expr& conv = match.root_expr();
    const Checked<Layer> layer = Layer::of(conv);
    if (!layer) return layer.why();
    const ConvAttrs& attrs = layer->attrs();
    const int64_t phases = attrs.stride[0];
    const int64_t window = layer->weight().size(2);
    const int64_t length_of_one = window - attrs.pad_begin[0] - attrs.pad_end[0] + attrs.output_padding[0];
    if (attrs.dilation[0] != 1 || attrs.output_padding[0] >= phases) return decline("it is dilated");
    if (length_of_one < 1) return decline("a short input would give it no result, which must stay an error");
    if (!layer->weight().isfinite().all().item<bool>()) return decline("its weight is not finite");

    const int64_t taps = (window + phases - 1) / phases;
    // The last frame must reach the end of the result.
    const int64_t excess = (taps * phases) - length_of_one - attrs.pad_begin[0];
    const int64_t more_frames = excess < 0 ? 1 : 0;
    const ConvAttrs plain{{1},          {taps - 1}, {taps - 1 + more_frames}, {1}, {0},
                          attrs.groups, false,      attrs.batch_optional};
    Value* bias = conv.operand(2);
    if (!bias->is_none()) bias = rewriter.constant(bias->tensor().repeat_interleave(phases), bias->name());
    Value* weight =
        rewriter.constant(weight_of_phases(layer->weight(), attrs.groups, phases, taps), conv.operand(1)->name());
    Value* frames = rewriter.create_at(conv, Op::Conv, {layer->input(), weight, bias}, plain);

    Value* by_phase = rewriter.call(
        "aten::unflatten.int", {frames, rewriter.constant(-2), rewriter.constant(Ints{layer->outputs(), phases})});
    Value* signal = rewriter.create(
        Op::Flatten, {rewriter.create(Op::Transpose, {by_phase}, AxisPairAttrs{-2, -1})}, AxisPairAttrs{-2, -1});
    const int64_t cut = excess + (more_frames * phases);
    return rewriter.replace(
        match.root(),
        rewriter.create(Op::Slice, {signal}, SliceAttrs{-1, attrs.pad_begin[0], cut > 0 ? -cut : kToTheEnd}));
  }
};

TRACEFOLD_REGISTER_PASS(
    SplitPhases, {.summary = "Turns a strided transposed convolution of a signal that has few outputs into a plain "
                             "one, with an output for each phase",
                  .example = "conv(x, w, transposed=true, stride=[s])  =>  interleave(conv(x, phases of w))",
                  .stage = Stage::Fuse,
                  .required = {"AttrToConstant"},
                  .after = {"QuantizeInt8"},
                  .before = {"ReducePrecision", "FuseResidual", "FuseActivation"},
                  .condition = targets_cpu});

}  // namespace
}  // namespace tracefold
