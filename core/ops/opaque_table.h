#pragma once

#include <tracefold/core/ops/op_info.h>

#include <string_view>

namespace tracefold {

/// What is known about an ATen op that is not a core op. `name` is like `aten::embedding`, without the overload.
const OpInfo& opaque_info(std::string_view name, std::string_view overload, bool is_pointwise);
/// Every name for which `opaque_info` has rules.
std::vector<std::string> names_with_rules();
/// What is known about an op that overwrites its first operand and returns it.
const OpInfo& in_place_info();

/// A selection along one axis by a vector of integers: `x[:, indices]`, or `index_select`.
struct AxisIndex {
  int64_t axis;
  Value* indices;
};

std::optional<AxisIndex> as_axis_index(const Expr& expr);

}  // namespace tracefold
