// The parts of a graph. They only answer questions: every change goes through Graph, or a pass's Rewriter.
#pragma once

#include <tracefold/core/ir/attrs.h>
#include <tracefold/core/ir/facts.h>
#include <tracefold/core/ir/op.h>
#include <tracefold/core/ir/origin.h>
#include <tracefold/core/ir/precision.h>

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tracefold {

class Block;
class Expr;
class Graph;
class Value;

// Short lists lie inside their owner, so that a sweep over a large graph reads memory in order.
using Values = c10::SmallVector<Value*, 5>;

struct Use {
  Expr* reader;
  uint32_t slot;
};
using Uses = c10::SmallVector<Use, 2>;

/// Ways in which a program can observe more of a value than its numbers. A pinned value is never replaced.
struct Pins {
  bool written = false;    ///< Its memory may change after it is computed.
  bool aliased = false;    ///< The caller gets it as an alias of an input, of state or of another output.
  bool layout = false;     ///< Its strides may affect a result.
  bool shapeless = false;  ///< Its shape may change in place, so nothing is proven about it.

  bool any() const { return written || aliased || layout || shapeless; }
  void fields(auto&& visit) {
    visit("written", written);
    visit("aliased", aliased);
    visit("layout", layout);
    visit("shapeless", shapeless);
  }
};

/// An input of a block, a constant, or a result of an expression.
class Value {
 public:
  /// Small, and unique in its graph.
  uint32_t id() const { return id_; }
  /// Null for inputs and constants.
  Expr* producer() const { return producer_; }
  /// The block that defines it; null for constants.
  Block* block() const { return block_; }
  const Uses& uses() const { return uses_; }
  const Facts& facts() const { return facts_; }
  const Shape& shape() const { return facts_.shape; }
  const Pins& pins() const { return pins_; }
  /// An argument's name, or the attribute that a constant came from. Often empty.
  const std::string& name() const { return name_; }

  bool is_constant() const { return block_ == nullptr; }
  bool is_none() const { return is_constant() && constant_.isNone(); }
  bool is_immediate() const { return is_constant() && (constant_.isDouble() || constant_.isInt()); }
  bool is_constant_tensor() const { return is_constant() && constant_.isTensor(); }
  const c10::IValue& constant() const { return constant_; }
  const at::Tensor& tensor() const { return constant_.toTensor(); }
  std::optional<double> immediate() const;

  /// Its producer, if that is an `op`.
  Expr* produced_by(Op op) const;

 private:
  friend class Graph;

  uint32_t id_ = 0;
  Expr* producer_ = nullptr;
  Block* block_ = nullptr;
  Uses uses_;
  Facts facts_;
  Pins pins_;
  std::string name_;
  c10::IValue constant_;
};

class Expr {
 public:
  Op op() const { return op_; }
  const Attrs& attrs() const { return attrs_; }
  template <class T>
  const T& attrs() const {
    return std::get<T>(attrs_);
  }
  /// What an opaque expression calls; null for the others.
  const Callee* callee() const {
    const auto* call = std::get_if<OpaqueAttrs>(&attrs_);
    return call != nullptr ? call->callee.get() : nullptr;
  }

  const Values& operands() const { return operands_; }
  Value* operand(size_t slot) const { return c10::ArrayRef<Value*>(operands_).at(slot); }
  const Values& results() const { return results_; }
  Value* result() const { return c10::ArrayRef<Value*>(results_).at(0); }
  const std::vector<Block*>& blocks() const { return blocks_; }
  const Origin& origin() const { return origin_; }
  /// The least accuracy that its products may have. ATen computes them in full.
  Precision precision() const { return precision_; }

  /// Null once erased. An erased expression stays addressable as long as its graph.
  Block* parent() const { return parent_; }
  Expr* next() const { return next_; }

 private:
  friend class Graph;

  Op op_ = Op::Return;
  Precision precision_ = Precision::Fp32;
  Block* parent_ = nullptr;
  Expr* previous_ = nullptr;
  Expr* next_ = nullptr;
  std::vector<Block*> blocks_;
  Values results_;
  Values operands_;
  c10::SmallVector<uint32_t, 6> use_indices_;  // Where each operand lists this use, to unlink it in constant time.
  Origin origin_;
  Attrs attrs_;
};

/// Expressions in the order in which they run, ending in a Return. They may read the values of enclosing blocks.
class Block {
 public:
  const Values& inputs() const { return inputs_; }
  const Values& outputs() const { return terminator_->operands(); }
  Expr* terminator() const { return terminator_; }
  /// Null for a graph's body.
  Expr* owner() const { return owner_; }
  /// A snapshot, without the Return.
  std::vector<Expr*> exprs() const;

 private:
  friend class Graph;

  Values inputs_;
  Expr* first_ = nullptr;
  Expr* terminator_ = nullptr;
  Expr* owner_ = nullptr;
};

}  // namespace tracefold
