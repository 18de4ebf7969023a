#pragma once

#include <tracefold/core/analysis/sensitivity.h>
#include <tracefold/core/ir/graph.h>
#include <tracefold/core/support/checked.h>

#include <span>
#include <unordered_map>
#include <vector>

namespace tracefold {

/// A constant that a fold made from a weight.
struct Derived {
  at::Tensor key;
  Value* value;
};

using DerivedWeights = std::unordered_map<const Value*, std::vector<Derived>>;

/// What the rewrites of one sweep have in common.
struct SweepContext {
  Graph* graph;
  DerivedWeights* derived;
  std::vector<std::string> keep;
  bool keeps_halves_exact = false;
  /// Null if the pass is exact.
  Sensitivity* sensitivity = nullptr;
};

/// The state behind a Rewriter: the changes of one rewrite, which either all happen or leave no trace.
class Transaction {
 public:
  Transaction(const SweepContext& context, Expr& root) : context_(&context), root_(&root) {}
  Transaction(const Transaction&) = delete;
  Transaction(Transaction&&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  Transaction& operator=(Transaction&&) = delete;
  ~Transaction() = default;

  Graph& graph() const { return *context_->graph; }
  Expr& root() const { return *root_; }
  std::vector<Derived>& copies_of(const Value* weight) const { return (*context_->derived)[weight]; }
  bool is_empty() const { return redirects_.empty() && !erases_root_; }

  Expr* insert(Expr& place, ExprSpec spec);
  void redirect(Value* from, Value* to);
  void touch(Expr& expr) { touched_.push_back(&expr); }
  void absorb(Expr& expr) { absorbed_.push_back(&expr); }
  void keep_rounding() { keeps_rounding_ = true; }
  void erase_root() { erases_root_ = true; }
  bool assume(Dim dim, int64_t size);

  /// Makes the changes, or says why they are not safe. After a decline, call `roll_back`.
  Checked<> commit();
  void roll_back();

 private:
  struct Insertion {
    Expr* expr;
    const Expr* place;
  };
  struct Assumption {
    Value* input;
    int64_t axis;
    int64_t size;
  };

  Value* final_value(Value* value) const;
  bool is_new(const Expr* expr) const;
  std::vector<Expr*> find_dying() const;
  Checked<> check_redirects() const;
  Checked<> check_changed(const Expr& expr) const;
  Checked<> check(std::span<Expr* const> dying) const;
  void merge_origins(std::span<Expr* const> dying) const;

  const SweepContext* context_;
  Expr* root_;
  std::vector<Insertion> insertions_;
  std::vector<std::pair<Value*, Value*>> redirects_;
  std::vector<Expr*> touched_;
  std::vector<Expr*> absorbed_;
  std::vector<Assumption> assumptions_;
  bool keeps_rounding_ = false;
  bool erases_root_ = false;
};

}  // namespace tracefold
