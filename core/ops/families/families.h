// Each file in this folder defines a family of core ops: first the rules for their facts, then how they are
// imported from ATen and spelled out as ATen, and last the definitions that name all these. To add an op, add it to
// `Op`, its attributes to `Attrs`, and its definition to a family. A new family is also listed here and in
// op_table.cpp.
#pragma once

#include <tracefold/core/aten/speller.h>
#include <tracefold/core/import/call.h>
#include <tracefold/core/ops/op_table.h>

#include <string_view>
#include <vector>

namespace tracefold::rules {

using enum Trait;
using Scale = Commutes::Scale;

// Numbers of operands, as `OpInfo::operands` encodes them.
inline constexpr int kAny = -1;
inline constexpr int kOneOrMore = -2;
inline constexpr int kTwoOrMore = -3;

/// For an op whose operands are just the arguments of the ATen op `name`.
inline OpInfo with_aten(std::string_view name, OpInfo row) {
  row.aten = name;
  return row;
}

using Family = std::vector<OpDefinition>;

Family structure_ops();
Family convolution_ops();
Family matrix_product_ops();
Family attention_ops();
Family norm_ops();
Family arithmetic_ops();
Family math_function_ops();
Family activation_ops();
Family pool_ops();
Family reduction_ops();
Family reshape_ops();
Family reordering_ops();
Family slicing_ops();
Family joining_ops();
Family copy_ops();
Family quantization_ops();
Family call_ops();

}  // namespace tracefold::rules
