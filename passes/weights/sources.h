// Finding the weights of a graph as it was imported, before constants are folded.
#pragma once

#include <tracefold/core/ir/graph.h>

namespace tracefold {

/// Where a layer or a grouped one has its weight, or an embedding its table. Nothing for any other expression.
std::optional<size_t> weight_slot(const Expr& expr);

/// Whether it only gives its first operand a dtype.
bool is_conversion(const Expr& expr);

/// The dense tensor that it is at every call, if a few pure ops on constants give it. Otherwise undefined.
at::Tensor constant_tensor_of(Value& value);

/// Equal for tensors that view the same elements in the same way, as tied weights do, while both live.
using Elements = std::tuple<const void*, Ints, Ints>;
Elements elements_of(const at::Tensor& tensor);

}  // namespace tracefold
