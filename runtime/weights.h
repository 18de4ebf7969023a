#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/memory.h>

#include <functional>
#include <map>
#include <mutex>
#include <optional>

namespace tracefold::runtime {

enum class Packing : std::uint8_t {
  Matrix,     ///< Panels for `kernels::gemm`, whose rows are [tap][input].
  Depthwise,  ///< [channels / lanes][tap][lanes]
};

/// How our kernels want the layer's weight, if they can run the layer.
std::optional<Packing> packing_of(const Expr& layer);

/// A program's weights in the kernels' layouts, shared by all its plans and threads.
class Weights {
 public:
  /// Packs the weights of the graph's layers. Where nothing else needs an original, the graph gives it up for a
  /// placeholder of the same shape.
  explicit Weights(Graph& graph);

  /// `packing_of(layer)` must have a value.
  const float* packed(const Expr& layer) const;
  /// The original of a constant, made again if it was given up.
  at::Tensor original(const Value& constant) const;

  /// Floats that are derived from a weight, made at the first request for each `form`.
  const float* derived(const Value& weight, const std::string& form, size_t floats,
                       const std::function<void(float*)>& fill) const;

 private:
  std::map<std::pair<const Value*, Packing>, float*> packed_;
  std::map<const Value*, Packing> given_up_;

  mutable std::mutex mutex_;
  mutable Slab slab_;
  mutable std::map<std::pair<const Value*, std::string>, const float*> derived_;
};

}  // namespace tracefold::runtime
