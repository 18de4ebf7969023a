#pragma once

#include <tracefold/tracefold.h>

#include <string>
#include <vector>

namespace tracefold::cli {

/// One way to run a model, and how long its calls took, in milliseconds.
struct Engine {
  std::string name;
  torch::jit::Module module;
  bool uses_jit_optimizations = true;
  double error = 0;
  std::map<std::string, double> arithmetic;  ///< As in the report.
  double first_call = 0;
  std::vector<double> times;  ///< Sorted.
  double calls_per_second = 0;

  double percentile(double share) const {
    return times.at(std::lround(share * static_cast<double>(times.size() - 1)));
  }
};

/// Times the engines in alternating rounds, so that a change in the machine's speed touches all alike.
void time_engines(std::vector<Engine>& engines, const Example& example, int clients, double seconds);

}  // namespace tracefold::cli
