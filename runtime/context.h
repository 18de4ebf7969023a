#pragma once

#include <tracefold/core/aten/callee.h>
#include <tracefold/core/pass/config.h>
#include <tracefold/core/text/text.h>
#include <tracefold/runtime/plan/plan_cache.h>
#include <tracefold/runtime/weights/weights.h>

namespace tracefold::runtime {

class Program;
struct Shared;

/// The compiled programs of one module, with the weights, the working memory and the limits that they share.
class Context {
 public:
  /// A program for each graph.
  Context(std::vector<Graph> graphs, const RuntimeConfig& config, GivenTensors given = {});
  Context(Graph graph, const RuntimeConfig& config);
  Context(const Context&) = delete;
  Context(Context&&) = delete;
  Context& operator=(const Context&) = delete;
  Context& operator=(Context&&) = delete;
  ~Context();

  size_t program_count() const { return programs_.size(); }
  Stack run(Stack inputs, size_t program = 0) const;

  /// The graphs that it was made from, with placeholders for the weights that it has packed.
  std::vector<GraphText> printed() const;
  const Weights& weights() const;
  const RuntimeConfig& config() const;

  /// Summed over the programs.
  CacheCounts plan_counts() const;
  int64_t fallbacks() const;
  size_t kept_bytes() const;

 private:
  // A graph as it came, before its weights were packed.
  struct Source {
    std::string text;
    Values tensors;  // The constants to which the text refers.
  };

  std::vector<Graph> graphs_;
  std::vector<Source> sources_;
  std::unique_ptr<const Shared> shared_;
  std::vector<std::unique_ptr<const Program>> programs_;
};

}  // namespace tracefold::runtime
