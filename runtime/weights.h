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

/// Whether it is a dequantize of constants, which a program takes as a constant.
bool is_stored_weight(const Expr& expr);

/// Writes a matrix with a row for each output as panels of this many outputs. Its elements are only moved.
void pack_panels(const at::Tensor& matrix, int64_t panel, float* packed);

/// A layer's weight as signed bytes, with a scale for each output.
struct IntegerWeight {
  at::Tensor values;
  at::Tensor scales;
};

/// A program's weights in the kernels' layouts, shared by all its plans and threads.
class Weights {
 public:
  /// Turns each dequantize of constants into a constant, and packs the weights of the graph's layers. Those that
  /// are integers wait until a plan says in which form it wants them. Where nothing else needs an original, the
  /// graph gives it up for a placeholder of the same shape.
  explicit Weights(Graph& graph);

  /// `packing_of(layer)` must have a value.
  const float* packed(const Expr& layer) const;
  /// Null unless the layer's weight was stored as such.
  const IntegerWeight* integers(const Expr& layer) const;
  /// The original of a constant, made again if it was given up.
  at::Tensor original(const Value& constant) const;

  /// Floats that are derived from a weight, made at the first request for each `form`.
  const float* derived(const Value& weight, const std::string& form, size_t floats,
                       const std::function<void(float*)>& fill) const;

  size_t packed_bytes() const;

 private:
  struct Derived {
    std::mutex mutex;  // Held while it is filled, so that only those who need this very one wait.
    float* floats = nullptr;
    bool is_filled = false;
  };

  void expand_integers(Graph& graph);

  std::map<Value*, std::array<at::Tensor, 3>, std::less<>> quantized_;  // The operands of the dequantize.
  std::map<const Expr*, IntegerWeight> integers_;
  std::map<std::pair<const Value*, Packing>, float*> packed_;
  std::map<const Value*, Packing> given_up_;

  mutable std::mutex mutex_;
  mutable Slab slab_;
  mutable std::map<std::pair<const Value*, std::string>, Derived> derived_;
};

}  // namespace tracefold::runtime
