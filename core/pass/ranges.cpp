#include <tracefold/core/pass/ranges.h>

#include <tracefold/core/support/error.h>
#include <tracefold/core/support/files.h>
#include <tracefold/core/support/strings.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cfloat>

namespace tracefold {
namespace {

using SortedJson = nlohmann::json;

constexpr int kRangesVersion = 2;

using Lists = std::map<std::string, std::vector<double>>;

Lists read_lists(const SortedJson& object, std::string_view what) {
  Lists lists;
  for (const auto& [name, list] : object.items()) {
    if (!list.is_array() || !std::ranges::all_of(list, &SortedJson::is_number))
      fail("the {} of {} must be a list of numbers", what, quote(name));
    lists[name] = list.get<std::vector<double>>();
  }
  return lists;
}

Ranges read_ranges(const std::string& text) {
  const SortedJson json = SortedJson::parse(text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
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
  ranges.input_means = read_lists(json.value("input_means", SortedJson::object()), "means");
  ranges.input_gains = read_lists(json.value("input_gains", SortedJson::object()), "gains");
  for (const auto& [name, gains] : ranges.input_gains) {
    if (std::ranges::any_of(gains, [](double gain) { return gain <= 0; }))
      fail("the gains of {} must be positive", quote(name));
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
  // A reader of version 1 would pass over the gains, and so misread the ranges.
  nlohmann::ordered_json json = {{"version", input_gains.empty() ? 1 : kRangesVersion},
                                 {"ranges", SortedJson::object()}};
  for (const auto& [name, range] : values) json["ranges"][name] = {range.min, range.max};
  json["input_means"] = input_means;
  if (!input_gains.empty()) json["input_gains"] = input_gains;
  return json.dump(2, ' ', false, SortedJson::error_handler_t::replace) + "\n";
}

}  // namespace tracefold
