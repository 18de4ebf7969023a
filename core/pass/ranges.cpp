#include <tracefold/core/pass/ranges.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/files.h>
#include <tracefold/core/support/strings.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cfloat>

namespace tracefold {
namespace {

using Json = nlohmann::json;

constexpr int kRangesVersion = 1;

Ranges read_ranges(const std::string& text) {
  const Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (!json.contains("version") || !json["version"].is_number_integer())
    fail("not a file of ranges; write one with --save-ranges");
  if (json["version"] > kRangesVersion) fail("ranges of version {} need a newer tracefold", json["version"].dump());
  if (!json.contains("ranges") || !json["ranges"].is_object()) fail(R"("ranges" must be an object)");
  Ranges ranges;
  for (const auto& [name, pair] : json["ranges"].items()) {
    const bool is_pair = pair.is_array() && pair.size() == 2 && pair[0].is_number() && pair[1].is_number();
    if (!is_pair || pair[0] > pair[1] || pair[0] < -FLT_MAX || pair[1] > FLT_MAX)
      fail("the range of {} must be [min, max]", quote(name));
    ranges.values[name] = {pair[0].get<double>(), pair[1].get<double>()};
  }
  const Json means = json.value("input_means", Json::object());
  for (const auto& [name, list] : means.items()) {
    if (!list.is_array() || !std::ranges::all_of(list, &Json::is_number))
      fail("the means of {} must be a list of numbers", quote(name));
    ranges.input_means[name] = list.get<std::vector<double>>();
  }
  return ranges;
}

}  // namespace

Ranges Ranges::from_file(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  try {
    return read_ranges(text);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

std::string Ranges::to_json() const {
  nlohmann::ordered_json json = {{"version", kRangesVersion}, {"ranges", Json::object()}};
  for (const auto& [name, range] : values) json["ranges"][name] = {range.min, range.max};
  json["input_means"] = input_means;
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tracefold
