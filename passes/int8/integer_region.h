// Which expressions work on 8-bit values.
#pragma once

#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/checked.h>

#include <functional>
#include <set>

namespace tracefold {

/// Declines unless it is a layer that could be quantized.
Checked<> check_quantizable(Expr& layer);

/// Whether the layer finds the scales of its input at run time: a linear on tokens, whose ranges differ too much.
bool is_dynamic(const Expr& layer);

/// Whether each element of its result is one of its operand's, or an average of them, so that one grid serves both.
bool keeps_range(const Expr& expr);

/// The layers with fixed input scales, and the ops that lie between them and can work on bytes.
class IntegerRegion {
 public:
  IntegerRegion() = default;
  IntegerRegion(const Graph& graph, const std::function<bool(const Expr&)>& stays_float);

  /// Whether this operand is to be held in 8 bits. One that never leaves its producer's epilogue is not.
  bool quantizes(const Expr& reader, size_t slot) const { return operands_.contains({&reader, slot}); }

 private:
  void add(const Expr& reader);

  std::set<std::pair<const Expr*, size_t>> operands_;
};

}  // namespace tracefold
