#include <tracefold/core/pass/report.h>

#include <nlohmann/json.hpp>

#include <algorithm>

namespace tracefold {
namespace {

using Json = nlohmann::ordered_json;

Json to_list(const std::vector<Remark>& remarks) {
  Json list = Json::array();
  for (const Remark& remark : remarks) {
    Json& json = list.emplace_back(Json{{"origin", remark.origin}, {"line", remark.line}});
    if (!remark.reason.empty()) json["reason"] = remark.reason;
  }
  return list;
}

Json to_object(const Coverage& coverage) {
  Json left = Json::array();
  for (const auto& [origin, op, share, reason, remedy] : coverage.left)
    left.push_back({{"origin", origin}, {"op", op}, {"share", share}, {"reason", reason}, {"remedy", remedy}});
  return {{"compiled", coverage.compiled}, {"left", left}, {"arithmetic", coverage.arithmetic}};
}

}  // namespace

const PassReport* Report::find(std::string_view pass) const {
  const auto found = std::ranges::find(passes, pass, &PassReport::name);
  return found != passes.end() ? &*found : nullptr;
}

std::string Report::to_json() const {
  Json json = {{"passes", Json::array()},      {"ops_before", ops_before},
               {"ops_after", ops_after},       {"removed_tensors", removed_tensors},
               {"float_layers", float_layers}, {"error", error ? Json(*error) : Json()},
               {"warnings", warnings},         {"slow_paths", to_list(slow_paths)},
               {"guards", to_list(guards)},    {"coverage", coverage ? to_object(*coverage) : Json()}};
  for (const PassReport& pass : passes) {
    json["passes"].push_back({{"name", pass.name},
                              {"rewrites", pass.rewritten.size()},
                              {"rewritten", to_list(pass.rewritten)},
                              {"declined", to_list(pass.declined)},
                              {"milliseconds", pass.milliseconds},
                              {"hit_bound", pass.hit_bound}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tracefold
