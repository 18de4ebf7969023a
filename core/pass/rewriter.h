#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/core/pass/pass.h>

#include <functional>
#include <string>

namespace tracefold {

class Transaction;

/// The only way for a pass to change a graph. Changes are collected while the pass looks at one expression, the
/// root, and take effect together when it returns the outcome of `replace`, `erase` or `done`.
///
/// Before they do, the rewriter declines on the pass's behalf if they touch something that is under `keep`, has an
/// effect, shares written memory, or is sensitive to rounding. It then merges origins, and erases what became
/// unread.
class Rewriter {
 public:
  explicit Rewriter(Transaction& transaction) : transaction_(&transaction) {}

  Value* constant(const c10::IValue& constant, const std::string& name = {});
  /// A new expression with one tensor result, just before the root.
  Value* create(Op op, Values operands, Attrs attrs = {});
  /// The same, just before `place`, whose origin it takes.
  Value* create_at(Expr& place, Op op, Values operands, Attrs attrs = {});
  /// A call of a pure op that is not a core op, such as `aten::log_softmax.int`, just before the root. Operands
  /// that are left out take their defaults. Returns its first result.
  Value* call(const std::string& name, Values operands);
  /// A copy of `expr` beside it, with other operands. The readers of `expr` will read the copy.
  Value* rebuild(Expr& expr, Values operands);
  /// The same for operands of another dtype, so nothing reads the copy yet. Returns all its results.
  Values copy(Expr& expr, Values operands);
  /// Replaces `expr` by a copy that has this precision.
  void set_precision(Expr& expr, Precision precision);
  /// The size of an axis, as an integer value.
  Value* size_of(Value* tensor, int64_t axis);
  /// One Fused expression, just before `place`, that computes `exprs` in order and gives the last one's result.
  Value* fuse(const std::vector<Expr*>& exprs, Expr& place);

  /// A constant computed from a weight. Equal `key`s for one weight share the result, and a large shared weight is
  /// not copied many times over.
  Checked<Value*> derive(Value* weight, const at::Tensor& key, const std::function<Checked<at::Tensor>()>& compute);

  /// Whether the axis is proven to have this size. An input's axis that had it in the examples counts too: the
  /// module will then check it on every call. Ask only where a weight or a constant fixes the same size.
  bool assume_size(const Value& tensor, int64_t axis, int64_t size);

  /// The readers of `from` will read `to`, which must have the same shape and dtype.
  void redirect(Value* from, Value* to);
  /// Says that the meaning of `expr` changes, though it stays.
  void touch(Expr& expr);
  /// Declines unless `expr` ends up unread.
  void absorb(Expr& expr);
  /// Says that this rewrite gives the same bits, though others of the pass may not.
  void keeps_rounding();

  Outcome replace(Value* from, Value* to);
  /// Erases the root, whose results must be unread.
  Outcome erase();
  Outcome done();

 private:
  Transaction* transaction_;
};

}  // namespace tracefold
