// What the passes on fake quantizes agree on.
#pragma once

#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/support/checked.h>

namespace tracefold {

/// Of either kind: on a grid, or a threshold.
inline bool is_fake_quantize(const Expr& expr) {
  return expr.op() == Op::FakeQuantize || expr.op() == Op::Threshold;
}

/// The readers of a value's elements. Declines unless each is a fake quantize of it; empty if none is.
Checked<std::vector<Expr*>> fake_quantizes_of(const Value& value);

/// Declines unless a fake quantize on a grid gives the same for `clamp(x)` as for `x`.
Checked<> check_clamps_anyway(const Expr& fake_quantize, const ClampAttrs& bounds);

/// Whether it is a fake quantize of a constant that integers and a scale can give back bit for bit.
bool is_compressible(const Expr& expr);
/// Whether it is a threshold of a constant that gives layers their weights: plus or minus m, for each output
/// channel.
bool is_binary_weight(const Expr& expr);

/// The condition of a pass that stores weights as integers. With int8 they are folded, and quantized after the
/// rest.
inline bool stays_float(const Graph& /*graph*/, const Config& config) {
  return config.precision != Precision::Int8;
}

}  // namespace tracefold
