// What is known about ATen's ops beyond their schemas and tags.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tracefold {

enum class Property : std::uint8_t {
  // Effects
  Impure,             ///< It lies outside the dispatcher, and does more than its schema says.
  RandomInTraining,   ///< It is tagged as random, but draws numbers only if its dropout is on.
  UpdatesStatistics,  ///< In training mode (operand 5) it writes to operands 3 and 4, which its schema does not
                      ///< say.
  // Aliases
  MarksAliases,  ///< It is composed of other ops, and yet never returns an operand unmarked.
  HidesAliases,  ///< It may return an operand unmarked.
  ReturnsNew,    ///< Though not of ATen, it touches only the operands that it marks, and returns none of them.
  // Values
  Discontinuous,  ///< A change in the last bit of an operand can change its result by a whole step.
  Ranks,          ///< Its last result tells which elements are the larger, so it breaks ties between equal ones.
  Subtracts,   ///< It takes differences among the elements of its operands, which are zero where those are equal.
  Converts,    ///< It gives its operands the dtype of its result, which is a jump unless that is floating.
  Divides,     ///< It divides its first operand by its second. A third, if there is one, is a rounding mode.
  Singular,    ///< Its slope is infinite at zero, so it tells an exact zero from a tiny number.
  Quantizes,   ///< It rounds to a grid.
  Multiplies,  ///< It does the work of a layer, or of a matrix product.
  // Layouts
  ReadsLayout,       ///< Its result depends on the strides of its first operand.
  PicksNearest,      ///< A nearest resize. For some scales, ATen picks other pixels in channels-last input.
  CopiesByLayout,    ///< It returns a view if the strides allow one, and otherwise a copy.
  ReadsOnlyOptions,  ///< It takes nothing but the dtype and the device from its first operand.

  TakesAnyLayout,  ///< It gives the same values for any strides, up to rounding, and needs no copy.
  Count,
};

using Properties = std::bitset<static_cast<size_t>(Property::Count)>;

/// `name` is like `aten::floor`. An op that works in place has the properties of its pure twin.
Properties properties_of(std::string_view name, std::string_view overload);

/// The words of a list such as `"floor view.dtype prim::dtype"`, each with its namespace, which is `aten` unless it
/// says otherwise.
std::vector<std::string> qualified_names(std::string_view words);

/// Every name in the table: `aten::floor` for all its overloads, `aten::view.dtype` for one.
std::vector<std::string> names_with_properties();

}  // namespace tracefold
