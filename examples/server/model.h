#pragma once

#include <functional>
#include <string>
#include <vector>

namespace server {

struct ModelSettings {
  std::string path;
  std::string config;
  std::vector<std::string> warm_up;
  int threads = 1;
};

/// Both answer in JSON, and any number of threads may call them. `infer` throws on a bad request.
struct Model {
  std::function<std::string(const std::string& request)> infer;
  std::function<std::string()> counters;
};

/// Loads, optimizes, verifies and warms up.
Model prepare(const ModelSettings& settings);

}  // namespace server
