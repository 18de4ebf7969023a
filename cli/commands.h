// The subcommands. Each returns the exit status, and throws on bad input.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tracefold::cli {

inline constexpr int kDone = 0;
inline constexpr int kCheckFailed = 1;
inline constexpr int kBadInput = 2;

struct ServeArguments {
  std::string name = "model";
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<int> workers;
  int64_t max_rows = 32;
  int64_t queue = 256;
  size_t max_request_bytes = size_t{64} << 20U;
  bool mmap = false;
  std::vector<std::string> warm_up;
};

/// Everything that the command line can say. Each subcommand takes a part.
struct Arguments {
  std::string model;
  std::string optimized;
  std::string output;
  std::vector<std::string> inputs;
  std::string examples;

  std::string config;
  std::optional<std::vector<std::string>> passes;
  std::vector<std::string> disable;
  std::vector<std::string> keep;
  std::string target;
  std::string precision;
  std::string weights;
  std::optional<double> tolerance;
  std::optional<double> min_sqnr;
  std::optional<double> min_agreement;
  std::string ranges;
  std::vector<std::string> plugins;

  bool json = false;
  std::string report;
  std::string save_ranges;
  bool no_verify = false;

  std::optional<int> threads;
  int clients = 1;
  double seconds = 1;
  bool profile = false;
  std::string group;
  std::optional<double> min_speedup;
  std::optional<double> max_p99;

  std::string after;
  std::string format = "text";
  std::string pass;
  bool schema = false;
  bool markdown = false;

  ServeArguments serving;
};

int optimize(const Arguments& arguments);
int check(const Arguments& arguments);
int bench(const Arguments& arguments);
int explain(const Arguments& arguments);
int show(const Arguments& arguments);
int passes(const Arguments& arguments);
int serve(const Arguments& arguments);
int triton(const Arguments& arguments);

}  // namespace tracefold::cli
