// The ops that read the number of rows, compute with it, or shape a tensor by it.
#include <tracefold/core/aten/callee.h>
#include <tracefold/core/ops/op_info.h>
#include <tracefold/serving/batching/rows.h>

#include <numeric>

namespace tracefold::serving {
namespace {

using enum RowUse::Kind;

bool has_rows(RowUse use) { return use.is(Rows) || use.is(Numbers); }
RowResult count_of(bool is_single) { return {{.kind = Count, .is_single = is_single}}; }

RowProof size_of(const Expr& expr, RowUse x) {
  const std::optional<int64_t> axis = expr.operand(0)->shape().index_of(expr.attrs<AxisAttrs>().axis);
  if (!axis || !has_rows(x) || (*axis == x.axis && !x.is_whole)) return std::nullopt;
  return *axis == x.axis ? count_of(x.is_single) : RowResult{};
}

RowProof compared(const Expr& expr, RowUse left, RowUse right) {
  const std::optional<double> bound = expr.operand(1)->immediate();
  const bool tells_only_emptiness = bound == 0 || (bound == 1 && calls_aten(expr, "lt ge"));
  if (left.is(Count) && (right.is(Count) || tells_only_emptiness)) return RowResult{};
  if (!left.is(Count) || !right.is(Shared) || calls_aten(expr, "eq ne")) return std::nullopt;
  return RowResult{{calls_aten(expr, "gt ge") ? TooMany : FewEnough}};
}

RowProof on_numbers(const Expr& expr, const RowUses& uses) {
  const RowUse left = uses[expr.operand(0)];
  if (calls_aten(expr, "__not__") && (left.is(TooMany) || left.is(FewEnough)))
    return RowResult{{left.is(TooMany) ? FewEnough : TooMany}};
  if (expr.operands().size() != 2) return std::nullopt;
  const RowUse right = uses[expr.operand(1)];
  if (calls_aten(expr, "eq ne lt le gt ge")) return compared(expr, left, right);
  const bool scales = (left.is(Count) && right.is(Shared)) || (left.is(Shared) && right.is(Count));
  return scales && calls_aten(expr, "mul") && expr.result()->facts().type == c10::IntType::get()
             ? RowProof(count_of(false))
             : std::nullopt;
}

// The place of the only size that is not shared, if that is a count.
std::optional<int64_t> place_of_count(std::span<Value* const> sizes, const RowUses& uses) {
  const auto found = std::ranges::find_if(sizes, [&](const Value* size) { return !uses[size].is(Shared); });
  if (found == sizes.end() || !uses[*found].is(Count) || !uses.are_shared({found + 1, sizes.end()}))
    return std::nullopt;
  return found - sizes.begin();
}

bool are_proven_equal(c10::ArrayRef<Dim> a, c10::ArrayRef<Dim> b) {
  const auto not_one = std::views::filter([](Dim dim) { return dim != 1; });
  return std::ranges::equal(a | not_one, b | not_one, [](Dim one, Dim other) { return proven_equal(one, other); });
}

// Whether the product of some sizes is sure to divide that of others.
bool divides(c10::ArrayRef<Dim> divisors, c10::ArrayRef<Dim> dims) {
  Ints left(dims.begin(), dims.end());
  for (Dim divisor : divisors) {
    for (Dim& dim : left) {
      if (proven_equal(dim, divisor)) dim = divisor = 1;
      const Dim common = dim > 0 && divisor > 0 ? std::gcd(dim, divisor) : 1;
      dim /= common;
      divisor /= common;
    }
    if (divisor != 1) return false;
  }
  return true;
}

// The rows stay in blocks if as many elements come before their axis as did.
RowProof reshaped(const Expr& expr, const RowUses& uses) {
  const RowUse x = uses[expr.operand(0)];
  const auto sizes = std::span(expr.operands()).subspan(1);
  const c10::ArrayRef<Dim> from(expr.operand(0)->shape().dims);
  const c10::ArrayRef<Dim> to(expr.result()->shape().dims);
  const std::optional<int64_t> counted = place_of_count(sizes, uses);
  const int64_t place = counted.value_or(std::ranges::find(sizes, -1, &Value::immediate) - sizes.begin());
  if (!has_rows(x) || !x.is_whole || expr.operand(0)->shape().open || (!counted && !uses.are_shared(sizes)) ||
      place >= std::ssize(to) || !are_proven_equal(from.slice(0, x.axis), to.slice(0, place)))
    return std::nullopt;
  RowUse use = x.along(place);
  use.is_single = counted ? uses[sizes[place]].is_single : x.is_single && proven_equal(from[x.axis], to[place]);
  use.is_whole = counted || use.is_single || divides(to.slice(place + 1), from.slice(x.axis + 1));
  return RowResult{use};
}

RowProof flattened(const Expr& expr, RowUse x) {
  const Shape& shape = expr.operand(0)->shape();
  const std::optional<int64_t> first = shape.index_of(expr.attrs<AxisPairAttrs>().first);
  const std::optional<int64_t> last = shape.index_of(expr.attrs<AxisPairAttrs>().second);
  if (!x.is(Rows) || !x.is_whole || !first || !last || (x.axis > *first && x.axis <= *last)) return std::nullopt;
  x.is_single = x.is_single && (x.axis != *first || first == last);
  return RowResult{x.along(x.axis > *last ? x.axis - (*last - *first) : x.axis)};
}

RowProof unflattened(const Expr& expr, const RowUses& uses) {
  const RowUse x = uses[expr.operand(0)];
  const Shape& shape = expr.operand(0)->shape();
  const std::optional<int64_t> count = length_of(*expr.operand(2));
  const std::optional<int64_t> axis =
      expr.operand(1)->is_immediate() ? shape.index_of(expr.operand(1)->constant().toInt()) : std::nullopt;
  if (!x.is(Rows) || !uses[expr.operand(2)].is(Shared) || !count || !axis || axis == x.axis) return std::nullopt;
  return RowResult{x.along(x.axis + (*axis < x.axis ? *count - 1 : 0)), shape.min_rank() + *count - 1};
}

// `expand` and `repeat`. A shared tensor that is copied for each row has rows too.
RowProof repeated(const Expr& expr, const RowUses& uses) {
  const RowUse x = uses[expr.operand(0)];
  const Shape& shape = expr.operand(0)->shape();
  const Value& list = *expr.operand(1);
  const Values sizes = elements_of(list).value_or(Values());
  const Ints fixed = list.is_constant() ? list.constant().toIntVector() : Ints();
  const int64_t rank = length_of(list).value_or(-1);
  const std::optional<int64_t> counted = place_of_count(sizes, uses);
  if (shape.open || rank < shape.min_rank()) return std::nullopt;
  if (x.is(Shared)) {
    if (!counted || (shape.min_rank() >= rank - *counted && shape.at(*counted - rank) != 1)) return std::nullopt;
    return RowResult{{Rows, *counted, uses[sizes[*counted]].is_single}, rank};
  }
  if (!has_rows(x)) return std::nullopt;
  const int64_t axis = x.axis + rank - shape.min_rank();
  const bool expands = calls_aten(expr, "expand");
  const std::optional<double> given = list.is_constant() ? fixed[axis] : sizes[axis]->immediate();
  const bool stays =
      (expands && x.is_whole && counted == axis) || (uses.are_shared(sizes) && given == (expands ? -1 : 1));
  return stays ? RowProof({x.along(axis), rank}) : std::nullopt;
}

// A tensor with one value in it. `new_zeros` and its like take nothing but options from their first operand.
RowProof filled(const Expr& expr, const RowUses& uses) {
  const Value* list = argument_named(expr, "size");
  const Value* filler = argument_named(expr, "fill_value");
  if (list == nullptr || (filler != nullptr && !uses[filler].is(Shared))) return std::nullopt;
  if (uses[list].is(Shared)) return RowResult{};
  const Values sizes = elements_of(*list).value_or(Values());
  const std::optional<int64_t> counted = place_of_count(sizes, uses);
  return counted ? RowProof({{Rows, *counted, uses[sizes[*counted]].is_single}, std::ssize(sizes)}) : std::nullopt;
}

RowProof numbered(const Expr& expr, const RowUses& uses) {
  const Value* start = argument_named(expr, "start");
  const Value* step = argument_named(expr, "step");
  const bool counts = (start == nullptr || start->immediate() == 0) && (step == nullptr || step->immediate() == 1);
  return counts && uses[argument_named(expr, "end")] == count_of(true).use ? RowProof({{Numbers}, 1})
                                                                           : std::nullopt;
}

// `x[arange(batch), ...]`, in which each row reads its own, or a lookup in a shared table.
RowProof indexed(const Expr& expr, const RowUses& uses) {
  const RowUse x = uses[expr.operand(0)];
  const std::optional<int64_t> rank = expr.operand(0)->shape().rank();
  const Values indices = elements_of(*expr.operand(1)).value_or(Values());
  const auto has_integers = [](const Value* index) { return index->facts().dtype == at::kLong; };
  if (!rank || indices.empty() || !std::ranges::all_of(indices, has_integers)) return std::nullopt;
  RowUses of_indices;
  for (const Value* index : indices) of_indices.set(index, uses[index]);
  if (!x.is(Shared)) {
    const RowUse first = uses[indices.front()];
    if (x != RowUse{Rows} || !first.is(Numbers) || std::ranges::count(indices, indices.front()) > 1)
      return std::nullopt;
    of_indices.set(indices.front(), {Rows, first.axis, first.is_single, first.is_whole});
  }
  const RowProof chosen = prove_broadcast(indices, of_indices);
  return chosen && chosen->rank ? RowProof({chosen->use, *chosen->rank + *rank - std::ssize(indices)})
                                : std::nullopt;
}

}  // namespace

RowProof prove_on_sizes(const Expr& expr, const RowUses& uses) {
  const RowUse x = uses[expr.operand(0)];
  if (expr.op() == Op::Size) return size_of(expr, x);
  if (expr.op() == Op::Reshape) return reshaped(expr, uses);
  if (expr.op() == Op::Flatten) return flattened(expr, x);
  if (expr.callee() == nullptr) return std::nullopt;
  const std::string& name = expr.callee()->name();
  if (has_rows(x) && (name == "prim::dtype" || name == "prim::device" || name == "aten::dim")) return RowResult{};
  if (x.is(Rows) && x.is_whole && name == "aten::numel") return count_of(false);
  if (x.is(Count) && (name == "prim::NumToTensor" || calls_aten(expr, "Int ScalarImplicit"))) return RowResult{x};
  if (calls_aten(expr, "unflatten")) return unflattened(expr, uses);
  if (calls_aten(expr, "expand repeat")) return repeated(expr, uses);
  if (calls_aten(expr, "zeros ones full new_zeros new_ones new_full")) return filled(expr, uses);
  if (calls_aten(expr, "arange")) return numbered(expr, uses);
  if (calls_aten(expr, "index")) return indexed(expr, uses);
  return on_numbers(expr, uses);
}

}  // namespace tracefold::serving
