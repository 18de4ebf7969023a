// Which of a module's stored matrices the kernels for narrow weights can serve.
#pragma once

#include <tracefold/core/ir/graph.h>

#include <span>

namespace tracefold::runtime {

/// The expressions that give one and the same matrix, which tied layers and several methods share.
struct NarrowSources {
  std::vector<std::pair<Graph*, Expr*>> exprs;
  bool is_multiplied = false;  ///< If not, only its rows are looked up.
};

/// Those that a `NarrowWeight` can hold, and that only linear layers and embeddings read.
std::vector<NarrowSources> find_narrow_sources(std::span<Graph> graphs);

}  // namespace tracefold::runtime
