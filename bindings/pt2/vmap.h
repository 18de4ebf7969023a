// `vmap` over arithmetic, which is how `associative_scan` is exported. A mapped tensor has its batch as its first
// axis, over which such ops broadcast by themselves.
#pragma once

#include <tracefold/bindings/pt2/scope.h>

#include <set>

namespace tracefold::pt2 {

/// Follows the mapped tensors of one exported graph.
class Vmap {
 public:
  explicit Vmap(const Json& graph) : graph_(&graph) {}

  /// Emits a node that maps or unmaps. False for any other, which the caller emits. Throws an Error if that would
  /// treat a mapped tensor wrongly.
  bool take(const Emitter& emitter, Scope& scope, const Json& node);

 private:
  void follow(const Json& node);
  size_t rank_of(const std::string& tensor) const;

  const Json* graph_;
  std::set<std::string> mapped_;
};

}  // namespace tracefold::pt2
