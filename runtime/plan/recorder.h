#pragma once

#include <c10/util/FunctionRef.h>

#include <string>
#include <vector>

namespace tracefold::runtime {

/// What a step does, for profiles and for the coverage.
struct Work {
  std::string kernel;       ///< Or the op, as in `aten::cumsum` or `aten conv`, if it is none of ours.
  double flops = 0;         ///< Of the textbook algorithm.
  bool is_product = false;  ///< They are the multiply-adds of a layer or of a matrix product.
  int64_t tasks = 1;
  double balance = 1;                       ///< The mean size of a task over the largest.
  std::string_view arithmetic = "float32";  ///< Of a product.
  std::string_view why_slow;                ///< Why it has not the faster one that its precision allows. Or empty.
};

struct StepRecord : Work {
  std::string origin;
  double milliseconds = 0;
};

/// While one exists, it collects the steps that its thread runs, with their times.
class Recorder {
 public:
  Recorder();
  Recorder(const Recorder&) = delete;
  Recorder(Recorder&&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  Recorder& operator=(Recorder&&) = delete;
  ~Recorder();

  /// Null if this thread has none.
  static Recorder* active();
  /// Runs a step. Its record is the last while it runs.
  void time(std::string_view origin, const Work& work, c10::function_ref<void()> run);

  std::vector<StepRecord> steps;
  bool is_in_step = false;
  size_t arena_bytes = 0;  ///< The most that any program needed.
  size_t live_bytes = 0;
};

}  // namespace tracefold::runtime
