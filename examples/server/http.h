#pragma once

#include "model.h"

namespace server {

struct HttpSettings {
  std::string host = "127.0.0.1";
  int port = 8080;  ///< Zero for any that is free.
  int workers = 2;
};

/// Prints the address, then serves `POST /infer` and `GET /counters` until the process ends.
void serve(const Model& model, const HttpSettings& settings);

}  // namespace server
