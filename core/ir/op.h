#pragma once

#include <cstdint>

namespace tracefold {

/// The core operations. Comments give the operands; those in brackets may be the constant `none`.
enum class Op : std::uint8_t {
  // Structure
  Return,        // results...; ends every block
  Attribute,     // its value at import
  SetAttribute,  // the new value, a read of the attribute
  Opaque,        // the arguments of the callee's schema
  If,            // condition; two blocks
  Loop,   // trip count, condition, carried...; a block of (index, carried...) that returns (condition, carried...)
  Fused,  // the inputs of its block, which the runtime may compute in one step
  List,
  Tuple,
  Dict,    // key, value, key, value...
  Unpack,  // a list or a tuple
  Size,    // x
  Own,     // x; a result in memory of its own, which is copied only if rewrites leave x shared

  // Layers and norms
  Conv,    // x, weight, [bias]
  Linear,  // x, weight, [bias]
  // x, weight, ends; a mixture of experts. Group g is the rows of x up to ends[g], and has the g-th part of
  // the weight's rows. Rows after the last group give zeros.
  GroupedLinear,
  BatchNorm,  // x, [weight], [bias], [mean], [variance]
  LayerNorm,  // x, [weight], [bias]
  Matmul,
  Softmax,
  Attention,  // query, key, value, [mask]

  // Arithmetic, with broadcasting. One operand may be an immediate: a constant number.
  Add,
  Sub,
  Mul,
  Div,
  Min,
  Max,
  WeightedSum,

  // Functions of one element
  Neg,
  Pow,
  Sqrt,
  Rsqrt,
  Erf,
  Softplus,
  Clamp,
  LeakyRelu,
  Sigmoid,
  Tanh,
  Mish,
  Hardswish,
  Hardsigmoid,
  Silu,
  Gelu,
  Prelu,  // x, slopes

  // Pools and reductions
  MaxPool,
  AvgPool,
  GlobalPool,
  Mean,
  Sum,
  ReduceMax,
  ReduceMin,

  // Movement
  Reshape,  // x, sizes...
  Flatten,
  Squeeze,
  Unsqueeze,
  Permute,
  Transpose,
  Slice,
  Select,
  Flip,
  Concat,
  Split,
  Pad,
  Identity,
  Contiguous,
  Clone,
  Cast,

  // Quantization. A gain is a positive factor on x, which divides the input range.
  FakeQuantize,  // x, scale, zero point, [gain]; (clamp(round(x / scale) + zero point) - zero point) * scale
  Threshold,     // x, threshold, low, high, [gain]; the fake quantize of two levels: x > threshold ? high : low
  Quantize,      // x; rounds it to 8 bits, in which the runtime may hold it
  Dequantize,    // integers, scale, [zero point]; (integers - zero point) * scale, with broadcasting
  Decompress,    // values, [scales], [offsets]; the float32 matrix that they store in fewer bits

  // These keep the ATen call that spells them, with its operands. ops/calls.h reads their arguments.
  Embedding,
  EmbeddingBag,
  RmsNorm,
  GroupNorm,  // Instance norm too.
  LogSoftmax,
  Resize,
  PadWithMode,  // Any but a `Pad`, whose amounts and value are numbers.
  Where,        // `masked_fill` too.
  Recurrent,

  // Hints
  Needed,  // x, masks..., weights...; x, though rows that cannot affect the results may hold other finite numbers
};

}  // namespace tracefold
