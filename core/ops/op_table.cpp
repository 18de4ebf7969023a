#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/ops/shape_rules.h>

#include <algorithm>
#include <cmath>
#include <vector>

namespace tracefold {
namespace {

using enum Trait;
using Scale = Commutes::Scale;

constexpr int kAny = -1;
constexpr int kOneOrMore = -2;
constexpr int kTwoOrMore = -3;

constexpr Trait kBinary = Elementwise | Joins;
constexpr Trait kActivation = Elementwise | Activation;
constexpr Trait kReshape = View | Reshapes;

Commutes by_constant(const Expr& expr) { return {expr.operand(1)->is_constant() ? Scale::Any : Scale::None}; }

Commutes clamp_at_zero(const Expr& expr) {
  const auto [min, max] = expr.attrs<ClampAttrs>();
  return {(min == 0 || std::isinf(min)) && (max == 0 || std::isinf(max)) ? Scale::Positive : Scale::None};
}

Commutes average(const Expr& expr) {
  const auto& pool = expr.attrs<PoolAttrs>();
  return {Scale::Any, !pool.count_padding || std::ranges::all_of(pool.padding, [](int64_t n) { return n == 0; })};
}

Commutes zero_pad(const Expr& expr) { return {expr.attrs<PadAttrs>().value == 0 ? Scale::Any : Scale::None}; }

std::vector<OpInfo> make_table() {
  using namespace rules;  // NOLINT(google-build-using-namespace): the table names every rule.
  const NoAttrs plain;
  // clang-format off
  std::vector<OpInfo> table = {
    // op              name            operands    attributes          facts           traits                        commutes        axes            ATen
    {Op::Return,       "return",       kAny,       plain},
    {Op::Attribute,    "attribute",    1,          AttributeAttrs{},   attribute},
    {Op::SetAttribute, "set_attribute", 2,         AttributeAttrs{}},
    {Op::Opaque,       "opaque",       kAny,       OpaqueAttrs{}},
    {Op::If,           "if",           1,          plain},
    {Op::Loop,         "loop",         kTwoOrMore, plain},
    {Op::Fused,        "fused",        kAny,       plain},
    {Op::List,         "list",         kAny,       plain},
    {Op::Tuple,        "tuple",        kAny,       plain},
    {Op::Dict,         "dict",         kAny,       plain},
    {Op::Unpack,       "unpack",       1,          plain},
    {Op::Size,         "size",         1,          AxisAttrs{}},
    {Op::Own,          "own",          1,          plain,              same},

    {Op::Conv,         "conv",         3,          ConvAttrs{},        conv,           Layer},
    {Op::Linear,       "linear",       3,          plain,              linear,         Layer,                        nullptr,        nullptr,        "aten::linear"},
    {Op::BatchNorm,    "batch_norm",   5,          BatchNormAttrs{},   batch_norm,     Norm},
    {Op::LayerNorm,    "layer_norm",   3,          LayerNormAttrs{},   layer_norm},
    {Op::Matmul,       "matmul",       2,          plain,              matmul,         None,                         nullptr,        nullptr,        "aten::matmul"},
    {Op::Softmax,      "softmax",      1,          AxisAttrs{-1},      same},
    {Op::Attention,    "attention",    4,          AttentionAttrs{},   attention},

    {Op::Add,          "add",          2,          plain,              arithmetic,     kBinary | Sums | Commutative, any_scale},
    {Op::Sub,          "sub",          2,          plain,              arithmetic,     kBinary | Sums,               any_scale},
    {Op::Mul,          "mul",          2,          plain,              arithmetic,     Elementwise | Commutative,    by_constant},
    {Op::Div,          "div",          2,          plain,              division,       Elementwise,                  by_constant},
    {Op::Min,          "min",          2,          plain,              arithmetic,     kBinary | Commutative,        order_only},
    {Op::Max,          "max",          2,          plain,              arithmetic,     kBinary | Commutative,        order_only},
    {Op::WeightedSum,  "weighted_sum", 2,          WeightedSumAttrs{}, arithmetic,     kBinary | Sums,               any_scale},

    {Op::Neg,          "neg",          1,          plain,              same,           Elementwise,                  any_scale,      nullptr,        "aten::neg"},
    {Op::Pow,          "pow",          1,          PowAttrs{},         floating,       Elementwise},
    {Op::Sqrt,         "sqrt",         1,          plain,              floating,       Elementwise,                  nullptr,        nullptr,        "aten::sqrt"},
    {Op::Rsqrt,        "rsqrt",        1,          plain,              floating,       Elementwise,                  nullptr,        nullptr,        "aten::rsqrt"},
    {Op::Erf,          "erf",          1,          plain,              floating,       Elementwise,                  nullptr,        nullptr,        "aten::erf"},
    {Op::Softplus,     "softplus",     1,          plain,              floating,       Elementwise},
    {Op::Clamp,        "clamp",        1,          ClampAttrs{},       same,           kActivation,                  clamp_at_zero},
    {Op::LeakyRelu,    "leaky_relu",   1,          LeakyReluAttrs{},   floating,       kActivation,                  positive_scale},
    {Op::Sigmoid,      "sigmoid",      1,          plain,              floating,       kActivation,                  nullptr,        nullptr,        "aten::sigmoid"},
    {Op::Tanh,         "tanh",         1,          plain,              floating,       kActivation,                  nullptr,        nullptr,        "aten::tanh"},
    {Op::Mish,         "mish",         1,          plain,              floating,       kActivation,                  nullptr,        nullptr,        "aten::mish"},
    {Op::Hardswish,    "hardswish",    1,          plain,              floating,       kActivation,                  nullptr,        nullptr,        "aten::hardswish"},
    {Op::Hardsigmoid,  "hardsigmoid",  1,          plain,              floating,       kActivation,                  nullptr,        nullptr,        "aten::hardsigmoid"},
    {Op::Silu,         "silu",         1,          plain,              floating,       kActivation,                  nullptr,        nullptr,        "aten::silu"},
    {Op::Gelu,         "gelu",         1,          GeluAttrs{},        floating,       kActivation},
    {Op::Prelu,        "prelu",        2,          plain,              same,           Norm,                         positive_scale, same_axis,      "aten::prelu"},

    {Op::MaxPool,      "max_pool",     1,          PoolAttrs{},        pool,           None,                         order_only,     pool_axis},
    {Op::AvgPool,      "avg_pool",     1,          PoolAttrs{},        pool,           None,                         average,        pool_axis},
    {Op::GlobalPool,   "global_pool",  1,          GlobalPoolAttrs{},  global_pool,    None,                         any_affine,     global_pool_axis},
    {Op::Mean,         "mean",         1,          ReduceAttrs{},      reduce,         None,                         any_affine,     reduce_axis},
    {Op::Sum,          "sum",          1,          ReduceAttrs{},      reduce,         None,                         any_scale,      reduce_axis},
    {Op::ReduceMax,    "reduce_max",   1,          ReduceAttrs{},      reduce,         None,                         order_only,     reduce_axis},
    {Op::ReduceMin,    "reduce_min",   1,          ReduceAttrs{},      reduce,         None,                         order_only,     reduce_axis},

    {Op::Reshape,      "reshape",      kOneOrMore, ReshapeAttrs{},     reshape,        kReshape,                     any_affine,     reshape_axis},
    {Op::Flatten,      "flatten",      1,          AxisPairAttrs{},    flatten,        kReshape,                     any_affine,     reshape_axis},
    {Op::Squeeze,      "squeeze",      1,          AxisAttrs{},        squeeze,        kReshape,                     any_affine,     reshape_axis},
    {Op::Unsqueeze,    "unsqueeze",    1,          AxisAttrs{},        unsqueeze,      kReshape,                     any_affine,     reshape_axis},
    {Op::Permute,      "permute",      1,          AxesAttrs{},        permute,        View,                         any_affine,     permute_axis},
    {Op::Transpose,    "transpose",    1,          AxisPairAttrs{},    transpose,      View,                         any_affine,     transpose_axis},
    {Op::Slice,        "slice",        1,          SliceAttrs{},       slice,          View,                         any_affine,     other_axis<SliceAttrs>},
    {Op::Select,       "select",       1,          SelectAttrs{},      rules::select,  View,                         any_affine,     select_axis},
    {Op::Flip,         "flip",         1,          AxesAttrs{},        same,           None,                         any_affine,     flip_axis},
    {Op::Concat,       "concat",       kOneOrMore, AxisAttrs{},        concat,         Joins,                        any_affine,     other_axis<AxisAttrs>},
    {Op::Split,        "split",        1,          SplitAttrs{},       nullptr,        View,                         any_affine,     other_axis<SplitAttrs>},
    {Op::Pad,          "pad",          1,          PadAttrs{},         pad,            None,                         zero_pad,       pad_axis},
    {Op::Identity,     "identity",     1,          plain,              same,           View | Elementwise,           any_affine},
    {Op::Contiguous,   "contiguous",   1,          plain,              same,           View | Elementwise,           any_affine},
    {Op::Clone,        "clone",        1,          plain,              same,           Elementwise,                  any_affine},
    {Op::Cast,         "cast",         1,          CastAttrs{},        cast,           View | Elementwise},

    {Op::FakeQuantize, "fake_quantize", 4,         FakeQuantizeAttrs{}, same},
    {Op::Threshold,    "threshold",    5,          plain,              threshold},
    {Op::Quantize,     "quantize",     1,          QuantizeAttrs{},    same},
    {Op::Dequantize,   "dequantize",   3,          plain,              dequantize},
  };
  // clang-format on
  std::ranges::sort(table, {}, &OpInfo::op);
  return table;
}

}  // namespace

std::span<const OpInfo> core_ops() {
  static const std::vector<OpInfo> table = make_table();
  return table;
}

}  // namespace tracefold
