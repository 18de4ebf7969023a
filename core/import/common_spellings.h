// What the spellings of several families of ops share.
#pragma once

#include <tracefold/core/import/spellings.h>

namespace tracefold {

bool all_at_least(const Ints& list, int64_t least);

/// For an op that also gives indices or statistics, where nothing reads those.
Spelling first_result(Spelling spelling);

/// A core op that applies only under a condition on the call.
Spelling unary_if(Op op, bool (*condition)(Call&), const Attrs& attrs = {});
inline bool always(Call& /*call*/) { return true; }

template <Op kOp>
Value* along_axis(Call& call) {
  return call.make(kOp, {call[0]}, AxisAttrs{call.integer(1)});
}

template <Op kOp>
Value* along_axes(Call& call) {
  return call.make(kOp, {call[0]}, AxesAttrs{call.integers(1)});
}

template <Op kOp>
Value* along_axis_pair(Call& call) {
  return call.make(kOp, {call[0]}, AxisPairAttrs{call.integer(1), call.integer(2)});
}

}  // namespace tracefold
