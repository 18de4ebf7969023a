#include <tracefold/bindings/pt2/bit_casts.h>

#include <tracefold/core/analysis/aliases.h>
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/core/support/error.h>

#include <algorithm>
#include <span>
#include <unordered_set>

namespace tracefold::pt2 {
namespace {

bool is_bit_cast(const Expr* expr) {
  return expr->callee() != nullptr && expr->callee()->qualified_name() == "aten::view.dtype";
}

// The values that may share memory with one end of a bit cast, other than through that cast.
class Side {
 public:
  Side(Value* end, const Expr& cast) {
    Values pending{end};
    const auto follow = [&](const Expr* link, const Value* from) {
      if (link == nullptr || link == &cast) return;
      Values linked = aliased_operands(*link);
      if (!linked.empty()) linked.append(link->results());
      if (std::ranges::count(linked, from) > 0) pending.append(linked);
    };
    while (!pending.empty()) {
      const Value* value = pending.pop_back_val();
      if (!is_mutable(*value) || !members_.insert(value).second) continue;
      follow(value->producer(), value);
      for (const Use& use : value->uses()) follow(use.reader, value);
    }
  }

  bool is_written_by(const Expr& expr) const { return has_any_of(written_operands(expr)); }
  bool is_read_by(const Expr& expr) const { return expr.op() != Op::Size && has_any_of(expr.operands()); }

  bool outlives_the_call() const {
    const auto is_returned = [](const Use& use) { return use.reader->op() == Op::Return; };
    return std::ranges::any_of(members_, [&](const Value* value) {
      return value->producer() == nullptr || std::ranges::any_of(value->uses(), is_returned);
    });
  }

 private:
  bool has_any_of(const Values& values) const {
    return std::ranges::any_of(values, [&](const Value* value) { return members_.contains(value); });
  }

  std::unordered_set<const Value*> members_;
};

bool sees_a_write(const Side& reader, const Side& writer, std::span<Expr* const> later) {
  const auto write = std::ranges::find_if(later, [&](const Expr* expr) { return writer.is_written_by(*expr); });
  if (write == later.end()) return false;
  return reader.outlives_the_call() ||
         std::any_of(write + 1, later.end(), [&](const Expr* expr) { return reader.is_read_by(*expr); });
}

}  // namespace

void copy_bit_casts(Graph& graph) {
  const std::vector<Expr*> exprs = graph.exprs();
  for (size_t i = 0; i < exprs.size(); ++i) {
    if (!is_bit_cast(exprs[i])) continue;
    const Side source(exprs[i]->operand(0), *exprs[i]);
    const Side view(exprs[i]->result(), *exprs[i]);
    const auto later = std::span(exprs).subspan(i + 1);
    if (sees_a_write(source, view, later) || sees_a_write(view, source, later)) {
      fail(
          "at {}, memory is written as one dtype and read as another, which TorchScript cannot do; call "
          "run_decompositions() on the program first",
          describe(*exprs[i]));
    }
  }
  for (Expr* expr : exprs) {
    if (is_bit_cast(expr)) Graph::set_attrs(expr, OpaqueAttrs{Callee::get("aten::view_copy.dtype")});
  }
}

}  // namespace tracefold::pt2
