// What the proof of independence knows about each value. A *row* is a slice of the inputs along their first axis.
#pragma once

#include <tracefold/core/ir/expr.h>

#include <unordered_map>

namespace tracefold::serving {

/// How a value depends on the rows of a call.
struct RowUse {
  enum class Kind : std::uint8_t {
    Shared,   ///< Not at all, not even on how many there are.
    Rows,     ///< A tensor with an equal block along `axis` for each row, in order, that depends on that row alone.
    Numbers,  ///< Such a tensor that holds each row's number, as `arange(batch)` does.
    Count,    ///< The number of rows, times a shared number.
    TooMany,  ///< A condition that, if false for a call, is false for fewer rows.
    FewEnough,  ///< Its opposite.
    Container,  ///< A list, a tuple or a dict with something in it that is not shared.
  };

  Kind kind = Kind::Shared;
  int64_t axis = 0;
  bool is_single = true;  ///< A block is one slice; a count is the number of rows itself.
  /// False if a row may not fill whole slices, as after `view(-1, 784)`. The size of the results then tells.
  bool is_whole = true;

  bool is(Kind other) const { return kind == other; }
  RowUse along(int64_t other_axis) const { return {kind, other_axis, is_single, is_whole}; }
  bool operator==(const RowUse&) const = default;
};

class RowUses {
 public:
  RowUse operator[](const Value* value) const {
    const auto found = uses_.find(value);
    return found != uses_.end() ? found->second : RowUse();
  }
  void set(const Value* value, RowUse use) { uses_[value] = use; }
  bool are_shared(std::span<Value* const> values) const {
    return std::ranges::all_of(values, [&](const Value* value) { return (*this)[value].is(RowUse::Kind::Shared); });
  }

 private:
  std::unordered_map<const Value*, RowUse> uses_;
};

/// What a rule finds out about all the results of an expression.
struct RowResult {
  RowUse use;
  std::optional<int64_t> rank;            ///< For when the facts lack it.
  std::optional<int64_t> axis_of_others;  ///< Of the results after the first, if it differs.
};

/// A rule gives nothing unless it can prove its result. It may assume that the expression raises no error in the
/// joined call, since the calls then run apart.
using RowProof = std::optional<RowResult>;

/// For the ops that work on sizes, or that make, reshape, repeat or index by them.
RowProof prove_on_sizes(const Expr& expr, const RowUses& uses);
/// For those that compute on tensors.
RowProof prove_on_tensors(const Expr& expr, const RowUses& uses);
/// For tensors and numbers that are broadcast against each other. The last `mixed` axes must not be the rows'.
RowProof prove_broadcast(std::span<Value* const> operands, const RowUses& uses, int64_t mixed = 0);

/// The elements of a list that the graph makes, or nothing.
std::optional<Values> elements_of(const Value& list);
/// Of such a list, or of a constant one.
std::optional<int64_t> length_of(const Value& list);

}  // namespace tracefold::serving
