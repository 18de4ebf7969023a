#include <tracefold/bindings/pt2/archive.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/strings.h>

#include <map>

namespace tracefold::pt2 {
namespace {

template <class T>
T look_up(const std::map<int64_t, T>& known, const Json& json, std::string_view what) {
  const auto found = known.find(integer_in(json));
  if (found == known.end()) fail("the {} with the number {} is not supported", what, integer_in(json));
  return found->second;
}

const Json::object_t::value_type& only_entry(const Json& json) {
  if (!json.is_object() || json.size() != 1) fail("the archive is damaged: expected an object with one key");
  return *json.get_ref<const Json::object_t&>().begin();
}

}  // namespace

std::string_view text_of(const c10::Storage& record) {
  return {static_cast<const char*>(record.data()), record.nbytes()};
}

Json parse_json(std::string_view text) {
  static constexpr int kDeepest = 200;  // Each graph inside another takes seven levels.
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, const Json& /*parsed*/) {
    if (depth > kDeepest) fail("the archive's JSON may nest at most {} levels", kDeepest);
    return true;
  });
}

Choice::Choice(const Json& json) : kind(only_entry(json).first), value(only_entry(json).second) {}

const Json::array_t& list_in(const Json& json) {
  if (!json.is_array()) fail("the archive is damaged: expected a list, not {}", json.type_name());
  return json.get_ref<const Json::array_t&>();
}

int64_t integer_in(const Json& json) {
  if (!json.is_number_integer()) fail("the archive is damaged: expected an integer, not {}", json.type_name());
  return json;
}

double real_in(const Json& json) {
  if (json == "NaN") return std::numeric_limits<double>::quiet_NaN();
  if (json == "Infinity") return std::numeric_limits<double>::infinity();
  return json == "-Infinity" ? -std::numeric_limits<double>::infinity() : json.get<double>();
}

c10::ScalarType dtype_in(const Json& json) {
  using enum c10::ScalarType;
  static const std::map<int64_t, c10::ScalarType> known = {{1, Byte},
                                                           {2, Char},
                                                           {3, Short},
                                                           {4, Int},
                                                           {5, Long},
                                                           {6, Half},
                                                           {7, Float},
                                                           {8, Double},
                                                           {9, ComplexHalf},
                                                           {10, ComplexFloat},
                                                           {11, ComplexDouble},
                                                           {12, Bool},
                                                           {13, BFloat16},
                                                           {28, UInt16},
                                                           {29, Float8_e4m3fn},
                                                           {30, Float8_e5m2},
                                                           {31, Float8_e4m3fnuz},
                                                           {32, Float8_e5m2fnuz},
                                                           {34, UInt32},
                                                           {35, UInt64}};
  return look_up(known, json, "dtype");
}

c10::Layout layout_in(const Json& json) {
  return look_up<c10::Layout>({{7, c10::kStrided}}, json, "tensor layout");
}

c10::MemoryFormat memory_format_in(const Json& json) {
  using enum c10::MemoryFormat;
  return look_up<c10::MemoryFormat>({{1, Contiguous}, {2, ChannelsLast}, {3, ChannelsLast3d}, {4, Preserve}}, json,
                                    "memory format");
}

c10::Device device_in(const Json& json) {
  const std::string type = json.at("type");
  const bool has_index = json.contains("index") && !json.at("index").is_null();
  return {has_index ? fmt::format("{}:{}", type, integer_in(json.at("index"))) : type};
}

}  // namespace tracefold::pt2
