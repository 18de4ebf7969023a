#include "random/motifs.h"

#include <vector>

namespace tracefold::random {

std::span<const std::string_view> motifs() {
  // clang-format off
  static const std::vector<std::string_view> all = {
    // Layers
    "%r = $LAYER",
    "%r = $ACT($LAYER)",
    "%r = conv(%x, random[$O, $C, <$K|$ONE>], <none|random[$O]><|, stride=[2, 2]|, dilation=[2, 1], $PAD>)",
    "%r = conv(%x, random[$C, $O, $K], <none|random[$O]>, transposed=true<|, stride=[2, 2]|, $PAD>)",
    "%r = conv(%x, random[4, 2, $K], random[4], groups=2<|, transposed=true>)",
    "%r = $ACT(conv(conv(%x, random[24, $C, $ONE]), random[24, 12, $K]{-0.2, 0.2}, groups=2<|, transposed=true|, $PAD>))",
    "%v = conv(unsqueeze(%x, axis=2), random[$O, $C, 2, 3, 3], pad_begin=[1, 1, 1], pad_end=[1, 1, 1])  %r = squeeze(<max_pool|avg_pool>(%v, kernel=[2, 1, 2]), axis=2)",
    "%r = conv(conv(flatten(%x, first=2), random[32, $C, 1]), random[32, 32, <3|7>]{-0.1, 0.1}, dilation=[<1|2>], pad_begin=[6], pad_end=[6])",
    "%r = conv(flatten(%x, first=2), random[$C, <1|2>, <3|4|8>], stride=[<2|3|4>], transposed=true<|, pad_begin=[1], pad_end=[1]>)",
    "%r = grouped_linear(reshape(%x, -1, $L), random[<10|128>, $L], cast(i64[2]{<0|1>, <1|2>}, dtype=i32), groups=2)",
    "%r = $ACT(linear(%x, random[$O, $L], <none|random[$O]>))",
    "%r = aten::addmm(random[$O], %x, random[$L, $O], <1|0.5>, <1|-2>)",
    "%w = random[$C, $C, $ONE]  %r = add(mul(conv(%x, %w), $CONST), batch_norm(conv(%y, %w), $NORM))",
    "%r = conv(conv(%x, random[32, $C, $ONE]), random[32, 32, $K]{-0.1, 0.1}, $PAD)",
    "%r = conv(conv(%x, random[64, $C, $ONE]), random[64, 32, $K]{-0.1, 0.1}, random[64], groups=2, $PAD)",
    "%r = $ACT(conv(conv(%x, random[48, $C, $ONE]), random[48, 16, $K]{-0.1, 0.1}, random[48], groups=3, $PAD))",
    "%r = conv(conv(%x, random[128, $C, $ONE], pad_end=[<0|12>, 24]), random[48, 128, $K]{-0.1, 0.1}, stride=[<1|2>, 2])",
    "%a = relu(sub(conv(%x, random[70, $C, $ONE]), 0.5))  %r = <identity|$ACT>(conv(%a, random[<64|100|131>, 70, <$ONE|$K>]{-0.1, 0.1}<|, $PAD>))",
    "%r = linear(relu(sub(linear(%x, random[90, $L]), 0.5)), random[<64|120>, 90]{-0.1, 0.1})",
    // Scales and shifts
    "%r = <add|sub|mul|mul|min|max>(%x, $CONST)",
    "%r = <add|sub|mul>($CONST, %x)",
    "%r = div(%x, <4|-3.0|random[$C, $ONE]{0.5, 2.0}>)",
    "%r = <add|mul>(<add|mul>(<add|mul>(%x, $CONST), $CONST), $CONST)",
    "%r = <add|mul|mul>(<identity|relu|leaky_relu|tanh>($LAYER), $CONST)",
    "%r = batch_norm(<%x|$LAYER|$LAYER>, $NORM)",
    "%r = <add|mul|min>(batch_norm(%x, $NORM), $CONST)",
    "%r = conv(<identity|relu>(<batch_norm(%x, $NORM)|mul(%x, $CONST)|add(%x, $CONST)>), random[$O, $C, <$ONE|$K>])",
    "%r = conv(<mul(%x, $CONST)|add(%x, $CONST)>, random[$O, $C, $K], $PAD)",
    "%a = relu($LAYER)  %r = mul(add(add(%a, $CONST), <%a|%y|max(%a, $CONST)>), $CONST)",
    "%r = linear(flatten(mul(aten::adaptive_avg_pool2d(%x, [2, 1]), $CONST), first=1), random[3, 8])",
    // Joins
    "%r = <add|sub|mul|max|min>(%x, %y)",
    "%r = $ACT(add(<$LAYER|$ACT($LAYER)>, %y))",
    "%r = <add|sub>(mul(%x, <0.5|-2.0|0.0>), <%y|mul(%y, 3)|mul(%y, 1e-44)>)",
    "%r = add(add($LAYER, $LAYER), <%x|batch_norm(%x, $NORM)>)",
    "%r = concat(%x, %y<|, %x>, axis=<0|1|1|1|-1>)",
    "%r = <relu|$ACT>(concat($LAYER, <$LAYER|$LAYER|%y>, axis=1))",
    "%r = mul(concat($LAYER, relu($LAYER), axis=<1|-1>), <2.0|-1.0|random[8, $ONE]>)",
    "%r = batch_norm(<concat($LAYER, <$LAYER|relu($LAYER)|%y>, axis=<0|-1>)|flatten($LAYER, first=2)|transpose($LAYER, first=1)>, $NORM)",
    "%a = conv(%x, random[1, $C, $ONE])  %r = batch_norm(concat(%a, <%a|max_pool(%a, kernel=[$ONE])|max(%a, 0.5)>, axis=1), none, none, random[2], random[2]{0.5, 2.0})",
    // Activations, whole and spelled out
    "%r = $ACT(%x)",
    "%r = prelu(%x, <random[1]|random[$C]>)",
    "%r = div(mul(%x, clamp(add(%x, <3|3|2>), max=6.0)), 6)",
    "%g = <sigmoid(%x)|tanh(softplus(%x))|sigmoid(mul(%x, 1.702))|clamp(add(div(%x, 6), 0.5), max=1.0)>  %r = mul(%x, %g)",
    "%r = mul(mul(%x, 0.5), add(erf(div(%x, 1.4142135623730951)), 1))",
    "%r = min(max(%x, <-1.0|1.0>), 0.5)",
    // Pools and norms
    "%r = <max_pool|avg_pool>(%x, kernel=<[1, 1]|[2, 2]|[3, 3], padding=[1, 1]|[2]><|, ceil_mode=true>)",
    "%r = max_pool($ACT($LAYER), kernel=[3, 3], stride=[2, 2], padding=[1, 1])",
    "%r = <mean|mean|sum|reduce_max>(%x, axes=<[2, 3]|[-1]|[1]|[-2, -1]>, keep_axes=<true|false>)",
    "%r = mean(mean(%x, axes=[-1]), axes=[<1|2>])",
    "%r = flatten(global_pool(%x), first=1)",
    "%g = conv(relu(conv(global_pool(%x), random[3, $C, 1, 1])), random[$C, 3, 1, 1]<||, $PAD>)  %r = mul(%x, sigmoid(%g))",
    "%r = conv(mul(%x, hardsigmoid(global_pool(%x))), random[$O, $C, 1, 1])",
    "%a = $ACT(conv(%x, random[24, $C, $ONE]))  %b = $ACT(conv(%a, random[24, 1, $K], groups=24, $PAD))  %r = conv(%b, random[$C, 24, $ONE])",
    "%r = softmax(%x, axis=<-1|1>)",
    "%r = $ACT(aten::group_norm(<%x|$LAYER>, <1|2|$C>, <none|random[$C]>, random[$C], 0.1))",
    "%r = $ACT(aten::instance_norm(<%x|$LAYER>, <none|random[$C]>, none, none, none, true, 0.1, 0.1, false))",
    "%r = mul(mul(%x, rsqrt(add(mean(pow(%x), axes=[-1], keep_axes=true), 0.1))), <random[$L]|$CONST>)",
    "%a = linear(%x, random[$O, $L])  %r = mul(%a, rsqrt(add(mean(pow(%a), axes=[-1], keep_axes=true), 0.1)))",
    "%r = <aten::log_softmax.int(%x, 1)|aten::linalg_vector_norm(%x, 2, [-1], true)|aten::abs(%x)>",
    "%r = div(%x, aten::expand_as(aten::clamp_min(aten::linalg_vector_norm(%x, 2, [<1|-1>], true), 0.1), %y))",
    "%b = aten::gt.Scalar(%input1, 0)  %r = mul(%x, cast(<%b|cast(%b, dtype=i64)>, dtype=f32))",
    "%r = <mul|add>(layer_norm(<%x|add(%x, %y)>, random[$L], none, shape=[$L], epsilon=0.1), $CONST)",
    "%d = sub(%x, mean(%x, axes=[-1], keep_axes=true))  %r = div(%d, sqrt(add(mean(pow(%d), axes=[-1], keep_axes=true), 0.1)))",
    "%s = mul(matmul(%x, transpose(%y, first=-2)), 0.1)  %p = softmax(%s, axis=<-1|-1|-2>)  %r = matmul(%p, %y)",
    "%r = attention(linear(%x, random[3, $L]), linear(%x, random[3, $L]), linear(%x, random[2, $L]), <causal=true|causal=false|matmul(%y, transpose(%x, first=-2))>)",
    "%s = flatten(%x, first=1, second=-2)  %w = relu(sub(select(%s, axis=-1), 1))  %r = mul($ACT(linear(%s, random[$O, $L], random[$O])), unsqueeze(%w, axis=-1))",
    "%s = flatten(%x, first=1, second=-2)  %m = aten::gt.Scalar(unsqueeze(slice(transpose(flatten(%input1, first=1, second=-2), first=1), axis=1, end=1), axis=1), 1)  %h = unsqueeze(linear(%s, random[3, $L]), axis=1)  %r = select(attention(%h, %h, %h, %m), axis=2, index=<0|-1>)",
    "%r = <select(add(linear(%x, random[$L, $L]), %y), axis=-2, index=-1)|slice($ACT(linear(flatten(%x, first=1, second=-2), random[$O, $L])), axis=1, end=2)>",
    "%a, %b = split(%x, axis=-1, chunks=2)  %r = add(mul(%x, <%y|random[$L]>), mul(concat(neg(<%a|%b|%b>), %a, axis=-1), random[$L]))",
    "%s = flatten(%x, first=0, second=-3)  %h = slice(tanh(linear(%s, random[3, $L])), axis=0, end=1)  %r, %last = aten::<gru|gru|rnn_tanh>.input(%s, %h, list(random[9, $L], random[9, 3]), false, 1, 0.0, false, false, false)",
    "%s = flatten(%x, first=0, second=-2)  %h = tanh(linear(%s, random[3, $L]))  %n, %r = aten::lstm_cell(%s, list(%h, %h), random[12, $L], random[12, 3], random[12], random[12])",
    // Movement
    "%r = conv(pad(%x, amounts=<[1, 1, 1, 1]|[0, 2]|[-1, 1]>, value=<0.0|0.0|1.0>), random[$O, $C, $K])",
    "%r = conv(<identity|$ACT>(<add|mul>(flip(%x, axes=[<1|1|2>]), $CONST)), random[$O, $C, $ONE])",
    "%r = <flip($ACT($LAYER), axes=[1])|aten::index_select($LAYER, 1, i64[3]{2, 1, 0})|flip(%x, axes=[-1])>",
    "%r = reshape(%x, size(%x, axis=0), <-1|$C, -1|-1, 1, 1>, must_view=<true|false>)",
    "%r = reshape(flatten(%x, first=<0|1|2>), size(%x, axis=0), $C, -1)",
    "%r = <unsqueeze|squeeze>(%x, axis=<0|1|-1>)",
    "%r = <permute(%x, axes=[0, 2, 3, 1])|permute(%x, axes=[0, 3, 1, 2])|transpose(%x, first=1)|contiguous(%x)|clone(%x)>",
    "%r = <slice(%x, axis=1, start=1)|slice(%x, axis=-1, step=2)|slice(%x, axis=2)|select(%x, axis=1)>",
    "%a, %b = split(%x, axis=<1|-1>, chunks=2)  %r = <%b|concat(%b, %a, axis=1)>",
    "%r = <aten::dropout(%x, 0.5, false)|cast(%x, dtype=f32)|cast(cast(%x, dtype=f64), dtype=f32)|aten::cumsum(%x, 1)>",
    "%r = aten::upsample_nearest2d.vec(%x, none, [2.0, 2.0])",
    "%r = aten::upsample_bilinear2d.vec(<%x|$LAYER>, none, <true|false>, [1.5, 2.0])",
    "%r = <aten::reflection_pad2d|aten::replication_pad2d>(<%x|$LAYER>, [1, 0, 1, 1])",
    "%r = <aten::roll(%x, [1, -2], [-1, 1])|aten::pixel_shuffle($LAYER, 2)|sum(aten::stack(list(%x, %y), 1), axes=[1])>",
    "%r = aten::<where.self(aten::gt.Scalar(%input1, 0), %x, %y)|masked_fill.Scalar(%x, aten::gt.Scalar(%input1, 0), 2)>",
    "%r = aten::embedding(flatten(%x, first=0, second=-2), i64[2, 2]{0, 1, 1, 0})",
    // Fake quantizes, which get values that no rewrite may round differently
    "%r = fake_quantize(<relu(%input1)|clamp(%input1, max=2.0)|mul(%input1, $CONST)>, <0.005|0.25>, <0|0|3>)",
    "%r = fake_quantize(clamp(%input1, min=<0.0|-1.0>, max=2.0), 0.005, <0|0|3>)",
    "%r = fake_quantize(mul(%input1, <2|random[$C, $ONE]{0.5, 2.0}>), 0.25, 7)",
    "%r = threshold(relu(%input1), $CONST, -1.0, 1.0)",
    "%r = conv(%x, fake_quantize(random[$O, $C, $K], 0.01, <0|5>, min=-128, max=<127|127|100000>))",
    "%r = conv(%x, threshold(random[$C, $C, $K], 0.0, -0.25, <0.25|0.25|0.5>), <none|random[$C]>)",
    "%w = random[$C, $C, $ONE]  %b = random[$C]  %r = conv(tanh(conv(%x, %w, %b)), %w, %b)",
    "%w = random[$C, $C, $ONE]  %b = random[$C]  %r = add(conv(%x, %w, %b), conv(%y, %w, %b))",
    "%b = cast(clamp(add(aten::round(mul(%input1, 16.0)), 3), min=-128, max=<127|200>), dtype=i8)  %r = mul(sub(cast(%b, dtype=f32), 3), 0.0625)",
    "%h = linear(cast(aten::sign(slice(%input1, axis=-1, end=2)), dtype=bf16), bf16[2, 2]{1, 2, -3, 4})  %r = cast(<relu|identity>(%h), dtype=f32)",
    // Repeats, constants and writes
    "%r = add(tanh(%x), <tanh(%x)|tanh(%y)>)",
    "%r = mul(%x, <add(random[$C, $ONE], 1.0)|sum(mul(random[600, 1], random[600]{0.0, 0.01}))|tanh(random[1])>)",
    "%r = aten::<relu_(%x)|mul_.Scalar(%x, -2)|add_.Tensor(%x, tanh(%y))|hardtanh_(%x)|mul_.Tensor(%x, $CONST)>",
    "%v = <slice(%x, axis=1, end=1)|select(%x, axis=-1)|flatten(%x, first=1)>  %w = aten::<neg_(%v)|zero_(%v)>  %r = $LAYER",
    "%a = $LAYER  %w = aten::add_.Scalar(%x, 1)  %r = add(batch_norm(%a, $NORM), %x)",
    "%w = aten::add_.Scalar(random[1], 1)  %r = mul(%x, %w)",
    "%s = random[$C, $ONE]  %a = mul($LAYER, %s)  %w = aten::<mul_.Scalar(%s, -0.5)|add_.Tensor(%s, mean(%a))>  %r = add(%a, <%s|%w|clone(%s)>)",
    "%s = random[2, $C, $ONE]  %c = <clone|identity>(select(%s, index=1))  %w = aten::copy_(select(%s, index=1), mean($LAYER))  %r = add(%x, %c)",
    "%a = <$LAYER|$ACT($LAYER)>  %v = flatten(%a, first=<1|-2>)  %w = aten::mul_.Scalar(%v, 2)  %r = add(%a, <%x|conv(%a, random[$C, $C, $ONE])>)",
    "%r = add(%x, aten::as_strided(<$LAYER|$ACT($LAYER)|transpose($LAYER, first=1)>, [1], [1], 1))",
  };
  // clang-format on
  return all;
}

std::span<const std::string_view> layers() {
  static const std::vector<std::string_view> all = {
      "conv(%x, random[$C, $C, $ONE], random[$C])", "conv(%x, random[$C, $C, $K]{-0.4, 0.4}, $PAD)",
      "conv(%x, random[$C, 1, $K], random[$C], groups=$C, $PAD)", "conv(%x, random[$C, $C, $ONE])",
      "linear(%x, random[$L, $L], random[$L])"};
  return all;
}

std::span<const std::string_view> activations() {
  static const std::vector<std::string_view> all = {"relu", "relu", "relu",      "leaky_relu",  "sigmoid", "tanh",
                                                    "mish", "silu", "hardswish", "hardsigmoid", "gelu"};
  return all;
}

}  // namespace tracefold::random
