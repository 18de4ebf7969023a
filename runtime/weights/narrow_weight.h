#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/kernels/matrix/compressed.h>
#include <tracefold/runtime/weights/slab.h>

namespace tracefold::runtime {

/// A matrix of 16, 8 or 4 bits in the kernels' layout, from which what it was made of can be had again.
class NarrowWeight {
 public:
  /// Whether it is a decompress of constants on the CPU, or a dequantize of such a matrix of signed bytes whose
  /// scale varies at most by row.
  static bool can_hold(const Expr& source);

  /// Without `is_multiplied`, only rows are looked up, and each stays in one piece.
  NarrowWeight(const Expr& source, bool is_multiplied, Slab& slab);

  const kernels::NarrowMatrix& matrix() const { return matrix_; }
  /// How many of the source's first operands it holds, so that they need not be kept.
  size_t operand_count() const { return operands_.size(); }
  at::Tensor operand(size_t slot) const;
  at::Tensor floats() const;

 private:
  // What a stored tensor is like, and which of a group's units it fills.
  struct Operand {
    Ints sizes;
    c10::ScalarType dtype;
    kernels::Range units;
  };

  kernels::NarrowMatrix matrix_;
  std::vector<Operand> operands_;
  at::Tensor row_scales_;
};

}  // namespace tracefold::runtime
