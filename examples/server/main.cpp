// A small inference server. docs/serving.md describes its requests.

#include "http.h"
#include "model.h"

#include <CLI/CLI.hpp>

int main(int count, char** words) try {
  server::ModelSettings model;
  server::HttpSettings http;
  CLI::App app("Optimizes a model, and serves it over HTTP.");
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", model.path, "A TorchScript or .pt2 file")->required();
  app.add_option("--config", model.config, "Passes and settings in JSON");
  app.add_option("--warm-up", model.warm_up, "The shapes of a call to prepare for")->allow_extra_args(false);
  app.add_option("--threads", model.threads, "Threads for each request")->check(CLI::PositiveNumber);
  app.add_option("--workers", http.workers, "Requests at the same time")->check(CLI::PositiveNumber);
  app.add_option("--host", http.host, "The address to listen on");
  app.add_option("--port", http.port, "The port; 0 picks a free one")->check(CLI::Range(0, 65535));
  CLI11_PARSE(app, count, words);
  server::serve(server::prepare(model), http);
} catch (const std::exception& error) {
  std::cerr << "server: " << error.what() << '\n';
  return 2;
}
