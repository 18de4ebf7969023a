// Reading constants as doubles, and making new ones from doubles.
#pragma once

#include <tracefold/core/pass/rewriter.h>

namespace tracefold {

/// A shift above this is not moved: it may exist to cancel a large offset, or to round, and moving it loses digits.
inline constexpr double kLargestMovableShift = 256;
/// `x - centre` is exact near the centre. Once the shift has moved, the result is the difference of two large
/// terms, and has their rounding error. They may be at most this many times a term that the original adds anyway,
/// which keeps the error under 1e-5 of that term.
inline constexpr double kMostCancellation = 128;

/// Whether it is a constant, dense tensor of real numbers, with at least one element.
bool is_real_tensor(const Value& value);

/// Declines unless `x` is proven to be a floating-point tensor.
Checked<> check_floating(const Value& x);
/// Declines unless `x` is proven to be floating, and the result of `reader` to have the same dtype.
Checked<> check_keeps_dtype(const Expr& reader, const Value& x);

/// A finite constant tensor or number, as doubles on the CPU.
Checked<at::Tensor> read_doubles(const Value& constant);

/// The options for a new constant that `expr` will read: `x`'s dtype, on the device of the expression's constants.
at::TensorOptions options_for(const Expr& expr, const Value& x);

/// Rounds once, and flushes denormals. Declines if the numbers overflow, or if flushing would lose them.
Checked<at::Tensor> round_to(const at::Tensor& doubles, const at::TensorOptions& options);

/// The same as an operand of arithmetic: an immediate if it has no axes.
Checked<Value*> make_operand(const at::Tensor& doubles, const at::TensorOptions& options, Rewriter& rewriter);

/// Declines unless numbers whose largest magnitude is this can be held in the dtype, to its full precision.
Checked<> check_range(double largest, c10::ScalarType dtype);

}  // namespace tracefold
