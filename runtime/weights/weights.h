#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/weights/packing.h>
#include <tracefold/runtime/weights/slab.h>

#include <c10/util/FunctionRef.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>

namespace tracefold::runtime {

class NarrowWeight;

/// Whether it is a dequantize or a decompress of constants, which a program takes as a constant.
bool is_stored_weight(const Expr& expr);

/// A layer's weight as signed bytes, with a scale for each output.
struct IntegerWeight {
  at::Tensor values;
  at::Tensor scales;
};

/// On what terms the runtime gets the tensors of its graphs.
struct Loan {
  /// Gives the tensor, or a copy if it belongs to someone who may change it. Packed weights need neither.
  std::function<at::Tensor(const at::Tensor&)> keep = [](const at::Tensor& tensor) { return tensor; };
  /// Nobody else will read them, so their memory goes as they are packed, even if others still refer to it.
  bool is_gift = false;
};

/// A module's weights in the kernels' layouts, shared by all its programs, plans and threads.
class Weights {
 public:
  /// Turns each dequantize of constants into a constant, and packs the weights of the layers. Those that are
  /// integers wait until a plan says in which form it wants them. Where nothing else needs an original, the graphs
  /// give it up for a placeholder of the same shape. They must have no fused expressions.
  Weights(std::span<Graph> graphs, const Loan& loan);

  /// `packing_of(layer)` must have a value.
  const float* packed(const Expr& layer) const;
  /// Whether the layer's weight is known to hold no infinity and no NaN.
  bool is_finite(const Expr& layer) const;
  /// Null unless the layer's weight was stored as such.
  const IntegerWeight* integers(const Expr& layer) const;

  /// Null unless the constant stands for a matrix that is held in fewer bits. Such a placeholder has no elements,
  /// so no kernel for floats takes it.
  const NarrowWeight* narrow(const Value& constant) const;

  bool is_placeholder(const Value& constant) const;
  /// The original of a constant, made again if it was given up.
  at::Tensor original(const Value& constant) const;

  /// Elements that are derived from a constant. They start as zeros, and are filled at the first request for each
  /// `form`.
  template <class T>
  const T* derived(const Value& constant, const std::string& form, size_t count,
                   c10::function_ref<void(T*)> fill) const {
    return static_cast<const T*>(
        derived_bytes(constant, form, count * sizeof(T), [&](void* memory) { fill(static_cast<T*>(memory)); }));
  }

  size_t packed_bytes() const;

 private:
  using Identity = const void*;  // Of a tensor, which may be a constant of several graphs.
  using Holders = std::vector<std::pair<Graph*, Value*>>;

  struct Derived {
    std::mutex mutex;  // Held while it is filled, so that only those who need this very one wait.
    void* memory = nullptr;
    bool is_filled = false;
  };

  void pack_narrow(std::span<Graph> graphs, const Loan& loan);
  void expand_integers(std::span<Graph> graphs);
  void adopt(const Holders& holders, const Loan& loan);
  const void* derived_bytes(const Value& constant, const std::string& form, size_t bytes,
                            c10::function_ref<void(void*)> fill) const;

  std::map<Identity, std::array<at::Tensor, 3>> quantized_;  // The operands of the dequantize.
  std::map<const Expr*, IntegerWeight> integers_;
  std::map<std::pair<Identity, Packing>, const float*> packed_;
  std::map<Identity, Packing> given_up_;
  std::set<Identity> finite_;
  std::map<Identity, std::shared_ptr<const NarrowWeight>> narrow_;
  std::map<Identity, std::pair<const NarrowWeight*, size_t>> narrow_parts_;  // And the operand that each was.

  mutable std::mutex mutex_;
  mutable Slab slab_;
  mutable std::map<std::pair<Identity, std::string>, Derived> derived_;
};

}  // namespace tracefold::runtime
