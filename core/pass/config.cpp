#include <tracefold/core/pass/config.h>

#include <tracefold/core/pass/schedule.h>
#include <tracefold/core/support/error.h>
#include <tracefold/core/support/files.h>
#include <tracefold/core/support/strings.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <set>

namespace tracefold {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kLargestConfig = 1U << 20U;
constexpr int kDeepestConfig = 16;
constexpr std::array<std::string_view, 3> kWeightFormats{"bf16", "int8", "int4"};

Json parse_json(std::string_view text) {
  if (text.size() > kLargestConfig) fail("a config may have at most {} bytes", kLargestConfig);
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepestConfig) fail("a config may nest at most {} levels", kDeepestConfig);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(lowercase(parsed.get<std::string>())).second) {
      fail("the key {} appears twice; remove one", parsed.dump());
    }
    return true;
  };
  try {
    return Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("not valid JSON: {}", message.substr(message.find(' ') + 1));
  }
}

void require(bool holds, std::string_view key, std::string_view expected, const Json& found) {
  constexpr size_t kLongestQuote = 60;
  if (!holds)
    fail("{} must be {}, not {}", quote(key), expected, found.dump(-1, ' ', true).substr(0, kLongestQuote));
}

bool read_flag(std::string_view key, const Json& json) {
  require(json.is_boolean(), key, "true or false", json);
  return json;
}

std::vector<std::string> read_strings(std::string_view key, const Json& json) {
  require(json.is_array() && std::ranges::all_of(json, &Json::is_string), key, "a list of strings", json);
  return json;
}

// Whether it is the second choice.
bool read_choice(std::string_view key, const Json& json, std::string_view first, std::string_view second) {
  const std::string choice = json.is_string() ? lowercase(json.get<std::string>()) : "";
  require(choice == first || choice == second, key, fmt::format("{} or {}", quote(first), quote(second)), json);
  return choice == second;
}

Precision read_precision(std::string_view key, const Json& json) {
  const auto precision = json.is_string() ? find_precision(json.get<std::string>()) : std::nullopt;
  require(precision.has_value(), key, R"("fp32", "tf32", "bf16" or "int8")", json);
  return precision.value_or(Precision::Fp32);
}

std::optional<WeightFormat> read_weight_format(std::string_view key, const Json& json) {
  const auto format = json.is_string() ? find_weight_format(json.get<std::string>()) : std::nullopt;
  require(format || json.is_null(), key, R"("bf16", "int8" or "int4")", json);
  return format;
}

std::optional<double> read_limit(std::string_view key, const Json& json, std::string_view expected, double most) {
  if (json.is_null()) return std::nullopt;
  require(json.is_number() && json >= 0 && json <= most, key, expected, json);
  return json.get<double>();
}

int64_t read_count(std::string_view key, const Json& json, int64_t least) {
  require(json.is_number_integer() && json.get<int64_t>() >= least, key,
          least == 1 ? "a positive integer" : "an integer, 0 or more", json);
  return json;
}

OptionValue read_option(std::string_view key, const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  require(json.is_string(), key, "a number, a string, true or false", json);
  return json.get<std::string>();
}

std::vector<PassEntry> read_passes(std::string_view list_key, const Json& list) {
  require(list.is_array(), list_key, "a list", list);
  std::vector<PassEntry> entries;
  for (const Json& json : list) {
    if (json.is_string()) {
      entries.emplace_back(json.get<std::string>());
      continue;
    }
    require(json.is_object(), list_key, "a list of names and objects", json);
    PassEntry& entry = entries.emplace_back();
    for (const auto& [written, value] : json.items()) {
      const std::string key = lowercase(written);
      if (key == "name") {
        require(value.is_string(), key, "a string", value);
        entry.name = value;
      } else if (key == "strict") {
        entry.strict = read_flag(key, value);
      } else if (key == "keep") {
        entry.keep = read_strings(key, value);
      } else if (key == "repeat") {
        entry.repeat = read_passes(key, value);
      } else {
        entry.options[key] = read_option(key, value);
      }
    }
  }
  return entries;
}

Json write_passes(const std::vector<PassEntry>& entries) {
  Json list = Json::array();
  for (const PassEntry& entry : entries) {
    Json json = entry.repeat.empty() ? Json{{"name", entry.name}} : Json{{"repeat", write_passes(entry.repeat)}};
    if (entry.strict) json["strict"] = true;
    if (!entry.keep.empty()) json["keep"] = entry.keep;
    for (const auto& option : entry.options)
      std::visit([&](const auto& value) { json[option.first] = value; }, option.second);
    list.push_back(json.size() == 1 && entry.repeat.empty() ? Json(entry.name) : json);
  }
  return list;
}

// Whether it is one.
bool read_runtime_key(RuntimeConfig& runtime, const std::string& key, const Json& value) {
  if (key == "winograd") {
    runtime.winograd = read_flag(key, value);
  } else if (key == "max_plans") {
    runtime.max_plans = read_count(key, value, 1);
  } else if (key == "max_arena_bytes") {
    runtime.max_arena_bytes = read_count(key, value, 0);
  } else {
    return key == "max_onednn_kernels";  // Stored configs have it, and it limits nothing.
  }
  return true;
}

void read_key(Config& config, const std::string& key, const Json& value) {
  if (key == "version") {
    require(value.is_number_integer() && value > 0, key, "a positive integer", value);
    if (value > kConfigVersion) fail("config version {} needs a newer tracefold", value.dump());
  } else if (key == "target") {
    config.target = read_choice(key, value, "cpu", "portable") ? Target::Portable : Target::Cpu;
  } else if (key == "precision") {
    config.precision = read_precision(key, value);
  } else if (key == "weights") {
    config.weights = read_weight_format(key, value);
  } else if (key == "passes") {
    config.passes = read_passes(key, value);
  } else if (key == "disable") {
    config.disable = read_strings(key, value);
  } else if (key == "keep") {
    config.keep = read_strings(key, value);
  } else if (key == "tolerance") {
    require(value.is_number() && value >= 0, key, "a number, 0 or more", value);
    config.tolerance = value;
  } else if (key == "min_sqnr") {
    config.min_sqnr = read_limit(key, value, "a number of decibels, 0 or more", std::numeric_limits<double>::max());
  } else if (key == "min_agreement") {
    config.min_agreement = read_limit(key, value, "a number from 0 to 1", 1);
  } else if (!read_runtime_key(config.runtime, key, value) && key != "$schema") {
    std::vector<std::string> known;
    const Json defaults = Json::parse(Config().to_json());
    for (const auto& item : defaults.items()) known.push_back(item.key());
    fail("unknown key {}{}", quote(key), suggest(key, known));
  }
}

}  // namespace

std::optional<WeightFormat> find_weight_format(std::string_view name) {
  const size_t index = std::ranges::find(kWeightFormats, lowercase(name)) - kWeightFormats.begin();
  return index < kWeightFormats.size() ? std::optional(static_cast<WeightFormat>(index)) : std::nullopt;
}

Config Config::from_json(std::string_view text) {
  const Json json = parse_json(text);
  if (!json.is_object()) fail(R"(a config is a JSON object, such as {{"passes": ["default"]}})");
  Config config;
  for (const auto& [key, value] : json.items()) read_key(config, lowercase(key), value);
  schedule(config);
  return config;
}

Config Config::from_file(const std::filesystem::path& path) {
  const std::string text = read_file(path, kLargestConfig);
  try {
    return from_json(text);
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

std::string Config::to_json() const {
  const Json json = {{"version", kConfigVersion},
                     {"target", target == Target::Cpu ? "cpu" : "portable"},
                     {"precision", name_of(precision)},
                     {"weights", weights ? Json(kWeightFormats.at(static_cast<size_t>(*weights))) : Json()},
                     {"passes", write_passes(passes)},
                     {"disable", disable},
                     {"keep", keep},
                     {"tolerance", tolerance},
                     {"min_sqnr", min_sqnr ? Json(*min_sqnr) : Json()},
                     {"min_agreement", min_agreement ? Json(*min_agreement) : Json()},
                     {"winograd", runtime.winograd},
                     {"max_plans", runtime.max_plans},
                     {"max_arena_bytes", runtime.max_arena_bytes}};
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tracefold
