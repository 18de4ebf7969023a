#include <tracefold/serving/protocol/datatypes.h>

#include <tracefold/core/support/error.h>

#include <fmt/ranges.h>

namespace tracefold::serving {
namespace {

using Datatype = std::pair<std::string_view, c10::ScalarType>;

constexpr std::array<Datatype, 13> kDatatypes{{{"BOOL", at::kBool},
                                               {"UINT8", at::kByte},
                                               {"UINT16", at::kUInt16},
                                               {"UINT32", at::kUInt32},
                                               {"UINT64", at::kUInt64},
                                               {"INT8", at::kChar},
                                               {"INT16", at::kShort},
                                               {"INT32", at::kInt},
                                               {"INT64", at::kLong},
                                               {"FP16", at::kHalf},
                                               {"BF16", at::kBFloat16},
                                               {"FP32", at::kFloat},
                                               {"FP64", at::kDouble}}};

}  // namespace

std::string_view datatype_name(c10::ScalarType dtype) {
  const auto* const found = std::ranges::find(kDatatypes, dtype, &Datatype::second);
  if (found == kDatatypes.end()) fail("the protocol has no datatype for {}", c10::toString(dtype));
  return found->first;
}

c10::ScalarType dtype_named(std::string_view datatype) {
  const auto* const found = std::ranges::find(kDatatypes, datatype, &Datatype::first);
  if (found == kDatatypes.end())
    fail("the datatype {} is none of {}", datatype, fmt::join(std::views::keys(kDatatypes), ", "));
  return found->second;
}

}  // namespace tracefold::serving
