#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tracefold {

/// A place in the user's model, and why it was left alone, if it was.
struct Remark {
  std::string origin;  ///< The module path.
  std::string line;    ///< The Python file and line, if the model has them.
  std::string reason;  ///< Empty for a rewrite.
};

struct Rewrite {
  std::string pass;
  Remark place;
};

/// All runs of one pass.
struct PassReport {
  std::string name;
  std::vector<Remark> rewritten;
  std::vector<Remark> declined;  ///< From its last run, so without what a later round resolved.
  double milliseconds = 0;
  bool hit_bound = false;  ///< It was still rewriting when the bound on repeats stopped it.
};

/// How much of a model runs on the cpu target's kernels.
struct Coverage {
  struct Left {
    std::string origin;  ///< The module path.
    std::string op;
    double share = 0;
    std::string reason;
    std::string remedy;
  };

  /// The share of the first example's multiply-adds; with no example, that of the layers' weights.
  double compiled = 1;
  std::vector<Left> left;  ///< The largest first.
  /// The share of the first example's multiply-adds that this CPU makes in each arithmetic, such as "float32".
  std::map<std::string, double> arithmetic;
};

struct Report {
  std::vector<PassReport> passes;  ///< In the order in which they first ran.
  std::map<std::string, int64_t> ops_before;
  std::map<std::string, int64_t> ops_after;
  std::vector<std::string> removed_tensors;
  std::vector<std::string>
      float_layers;                   ///< Those that returned to float to meet a budget, the most harmful first.
  std::optional<double> error;        ///< Against the original, if examples were checked.
  std::vector<std::string> warnings;  ///< Sentences, each with a cause and a remedy. An ordinary model gets none.
  std::vector<Remark> slow_paths;  ///< Where the cpu target passes over a faster kernel to keep the answers right.
  std::vector<Remark> guards;      ///< What the recording of a Python model assumed. A call that breaks one raises.
  std::optional<Coverage> coverage;  ///< Nothing for the portable target.

  /// Null if it did not run.
  const PassReport* find(std::string_view pass) const;
  std::string to_json() const;
};

}  // namespace tracefold
