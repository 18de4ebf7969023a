// The ops that change the shape, and keep the elements and their order.
#include <tracefold/core/import/common_spellings.h>
#include <tracefold/core/ops/axis_rules.h>
#include <tracefold/core/ops/families/families.h>
#include <tracefold/core/ops/shape_rules.h>

#include <c10/util/safe_numerics.h>

#include <algorithm>

namespace tracefold::rules {
namespace {

// Facts

constexpr Trait kReshape = View | Reshapes;

// The size x for which x * product(divisors) = product(dims), where cancelling shows it.
Dim quotient(c10::ArrayRef<Dim> dims, c10::ArrayRef<Dim> divisors) {
  int64_t number = 1;
  Ints symbols;
  for (const Dim dim : dims) {
    if (!is_number(dim)) {
      symbols.push_back(dim);
    } else if (c10::mul_overflows(number, dim, &number)) {
      return kUnknownDim;
    }
  }
  for (const Dim divisor : divisors) {
    if (divisor > 0 && number % divisor == 0) {
      number /= divisor;
    } else if (const auto found = std::ranges::find(symbols, divisor); found != symbols.end()) {
      symbols.erase(found);
    } else {
      return kUnknownDim;
    }
  }
  if (symbols.empty()) return number;
  return symbols.size() == 1 && number == 1 ? symbols.front() : kUnknownDim;
}

Facts reshape_facts(const Expr& expr) {
  Shape shape = Shape::of({});
  for (size_t slot = 1; slot < expr.operands().size(); ++slot) shape.dims.push_back(dim_of(*expr.operand(slot)));
  if (!input(expr).shape.open && std::ranges::count(shape.dims, kUnknownDim) == 1) {
    Dim& inferred = *std::ranges::find(shape.dims, kUnknownDim);
    inferred = 1;
    inferred = quotient(input(expr).shape.dims, shape.dims);
  }
  return with_shape(expr, shape);
}

Facts flatten_facts(const Expr& expr) {
  const auto [first_axis, last_axis] = expr.attrs<AxisPairAttrs>();
  Shape shape = input(expr).shape;
  const auto first = shape.index_of(first_axis);
  const auto last = shape.index_of(last_axis);
  if (!first || !last || *first > *last) {
    constexpr int64_t kHighestRank = 64;
    return with_shape(expr, first_axis >= 0 && first_axis < kHighestRank && last_axis == -1
                                ? Shape::of_rank(first_axis + 1)
                                : Shape{});
  }
  shape.dims[*first] = quotient(c10::ArrayRef<Dim>(shape.dims).slice(*first, *last - *first + 1), {});
  shape.dims.erase(shape.dims.begin() + *first + 1, shape.dims.begin() + *last + 1);
  return with_shape(expr, shape);
}

Facts squeeze_facts(const Expr& expr) {
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  const Dim size = input(expr).shape.at(axis);
  if (size == 1) return dropped(expr, axis);
  return is_number(size) ? input(expr) : with_shape(expr, {});
}

Facts unsqueeze_facts(const Expr& expr) {
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  Shape shape = input(expr).shape;
  const int64_t index = axis < 0 ? shape.min_rank() + 1 + axis : axis;
  if ((shape.open && axis >= 0) || index < 0 || index > shape.min_rank()) return with_shape(expr, {});
  shape.dims.insert(shape.dims.begin() + index, 1);
  return with_shape(expr, shape);
}

// Whether two runs of axes provably hold as many elements.
bool same_count(c10::ArrayRef<Dim> a, c10::ArrayRef<Dim> b) {
  const auto factorize = [](c10::ArrayRef<Dim> dims) {
    std::pair<int64_t, Ints> product{1, {}};
    for (const Dim dim : dims) {
      if (is_number(dim)) {
        product.first *= dim;
      } else {
        product.second.push_back(dim);
      }
    }
    std::ranges::sort(product.second);
    return product;
  };
  return factorize(a) == factorize(b);
}

Axis reshape_axis(const Expr& expr, int64_t axis) {
  const Shape& from = input(expr).shape;
  const Shape& to = expr.result()->shape();
  const auto target = to.index_of(axis);
  if (!target) return std::nullopt;
  const c10::ArrayRef<Dim> before(from.dims);
  const c10::ArrayRef<Dim> after(to.dims);
  for (int64_t source = 0; source < from.min_rank(); ++source) {
    if (!proven_equal(before[source], after[*target])) continue;
    if (same_count(before.slice(source + 1), after.slice(*target + 1)) ||
        (!from.open && !to.open && same_count(before.slice(0, source), after.slice(0, *target)))) {
      return source - from.min_rank();
    }
  }
  return std::nullopt;
}

// From ATen

template <bool kMustView>
Value* import_reshape(Call& call) {
  Values operands = call.elements(1);
  operands.insert(operands.begin(), call[0]);
  return call.make(Op::Reshape, std::move(operands), ReshapeAttrs{kMustView});
}

// To ATen

Value* spell_reshape(Speller& speller) {
  return speller.call(
      speller.attrs<ReshapeAttrs>().must_view ? "aten::view" : "aten::reshape",
      {speller[0], speller.list(std::span(speller.expr().operands()).subspan(1), c10::IntType::get())});
}

Value* spell_flatten(Speller& speller) {
  return speller.call("aten::flatten.using_ints",
                      {speller[0], speller.attrs<AxisPairAttrs>().first, speller.attrs<AxisPairAttrs>().second});
}

Value* spell_squeeze(Speller& speller) {
  return speller.call("aten::squeeze.dim", {speller[0], speller.attrs<AxisAttrs>().axis});
}

Value* spell_unsqueeze(Speller& speller) {
  return speller.call("aten::unsqueeze", {speller[0], speller.attrs<AxisAttrs>().axis});
}

}  // namespace

Family reshape_ops() {
  return {
      {.info = {Op::Reshape, "reshape", kOneOrMore, ReshapeAttrs{}, reshape_facts, kReshape, any_affine,
                reshape_axis},
       .spellings = {{"reshape", import_reshape<false>}, {"view", import_reshape<true>}},
       .spell_out = spell_reshape},
      {.info = {Op::Flatten, "flatten", 1, AxisPairAttrs{}, flatten_facts, kReshape, any_affine, reshape_axis},
       .spellings = {{"flatten.using_ints", along_axis_pair<Op::Flatten>}},
       .spell_out = spell_flatten},
      {.info = {Op::Squeeze, "squeeze", 1, AxisAttrs{}, squeeze_facts, kReshape, any_affine, reshape_axis},
       .spellings = {{"squeeze.dim", along_axis<Op::Squeeze>}},
       .spell_out = spell_squeeze},
      {.info = {Op::Unsqueeze, "unsqueeze", 1, AxisAttrs{}, unsqueeze_facts, kReshape, any_affine, reshape_axis},
       .spellings = {{"unsqueeze", along_axis<Op::Unsqueeze>}},
       .spell_out = spell_unsqueeze},
  };
}

}  // namespace tracefold::rules
