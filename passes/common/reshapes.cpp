#include <tracefold/passes/common/reshapes.h>

#include <algorithm>

namespace tracefold {

Value* reshape_to(Value* x, const Shape& shape, Rewriter& rewriter) {
  const Shape& from = x->shape();
  if (from.open || shape.open) return nullptr;
  if (proven_equal(from, shape)) return x;

  const int64_t rank = shape.min_rank();
  if (rank > 0 && rank <= from.min_rank()) {
    int64_t prefix = 0;
    int64_t suffix = 0;
    while (prefix < rank - 1 && proven_equal(from.at(prefix), shape.at(prefix))) ++prefix;
    while (prefix + suffix < rank - 1 && proven_equal(from.at(-suffix - 1), shape.at(-suffix - 1))) ++suffix;
    if (prefix + suffix == rank - 1) {
      return rank == from.min_rank() ? x : rewriter.create(Op::Flatten, {x}, AxisPairAttrs{prefix, -suffix - 1});
    }
  }

  // A size left to be inferred is ambiguous if another is zero.
  const bool may_infer = std::ranges::count_if(shape.dims, [](Dim dim) { return dim > 0; }) == rank - 1;
  const auto is_known = [&](Dim dim) {
    return is_number(dim) || may_infer || (dim != kUnknownDim && std::ranges::count(from.dims, dim) > 0);
  };
  if (!std::ranges::all_of(shape.dims, is_known)) return nullptr;
  Values operands{x};
  for (const Dim dim : shape.dims) {
    const bool is_literal = is_number(dim) || may_infer;
    operands.push_back(is_literal ? rewriter.constant(std::max(dim, kUnknownDim))
                                  : rewriter.size_of(x, std::ranges::find(from.dims, dim) - from.dims.begin()));
  }
  return rewriter.create(Op::Reshape, operands);
}

}  // namespace tracefold
