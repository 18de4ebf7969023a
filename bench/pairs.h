// Times two things in turns, since only their ratio holds from run to run.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace tracefold::bench {

/// Does its work once, and returns how many seconds the part that counts took.
using Timed = std::function<double()>;

inline double seconds_for(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Reports the time of `subject`, and as the counter `ratio` the median time of `other` over that of `subject`.
inline void time_pair(benchmark::State& state, const Timed& subject, const Timed& other) {
  std::vector<double> ours{subject()};
  std::vector<double> theirs{other()};
  while (state.KeepRunning()) {
    state.SetIterationTime(ours.emplace_back(subject()));
    theirs.push_back(other());
  }
  std::ranges::sort(ours);
  std::ranges::sort(theirs);
  state.counters["ratio"] = theirs[(theirs.size() - 1) / 2] / ours[(ours.size() - 1) / 2];
}

inline benchmark::Benchmark* add(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  return benchmark::RegisterBenchmark(name, body)->UseManualTime()->Unit(benchmark::kMillisecond);
}

}  // namespace tracefold::bench
