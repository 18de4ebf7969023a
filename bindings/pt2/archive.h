// The files inside a torch.export archive, and the JSON in which they are written.
#pragma once

#include <ATen/core/Tensor.h>
#include <nlohmann/json.hpp>

#include <functional>
#include <optional>
#include <string>

namespace tracefold::pt2 {

using Json = nlohmann::json;

/// Gives the bytes of the record with this name, if there is one.
using Archive = std::function<std::optional<c10::Storage>(const std::string& name)>;

std::string_view text_of(const c10::Storage& record);

/// Throws an Error if it is not JSON, or is nested too deeply.
Json parse_json(std::string_view text);

/// One choice among several, which the format writes as an object with one key, such as `{"as_int": 3}`.
struct Choice {
  explicit Choice(const Json& json);

  const std::string& kind;
  const Json& value;
};

/// The elements of a list. Throws an Error for anything else.
const Json::array_t& list_in(const Json& json);
int64_t integer_in(const Json& json);
/// Also reads the names that stand for infinities and NaN.
double real_in(const Json& json);

// The format numbers these in its own way.
c10::ScalarType dtype_in(const Json& json);
c10::Layout layout_in(const Json& json);
c10::MemoryFormat memory_format_in(const Json& json);
c10::Device device_in(const Json& json);

}  // namespace tracefold::pt2
