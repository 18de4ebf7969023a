// The shape rules of the ops that move elements.
#include <tracefold/core/ops/shape_rules.h>

#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <numeric>

namespace tracefold::rules {
namespace {

const Facts& input(const Expr& expr) { return expr.operand(0)->facts(); }

Facts with_shape(const Expr& expr, Shape shape) { return {.dtype = input(expr).dtype, .shape = std::move(shape)}; }

// The input's facts with one axis resized. If the axis cannot be placed, any listed axis might be the one.
Facts resized(const Expr& expr, int64_t axis, Dim size) {
  Shape shape = input(expr).shape;
  if (const auto index = shape.index_of(axis)) {
    shape.dims[*index] = size;
  } else if (axis >= 0) {
    std::ranges::fill(shape.dims, kUnknownDim);
  }
  return with_shape(expr, shape);
}

Facts dropped(const Expr& expr, int64_t axis) {
  Shape shape = input(expr).shape;
  const auto index = shape.index_of(axis);
  if (!index) return with_shape(expr, {});
  shape.dims.erase(shape.dims.begin() + *index);
  return with_shape(expr, shape);
}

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

}  // namespace

Dim dim_of(const Value& size) {
  if (size.is_constant())
    return size.constant().isInt() ? std::max(size.constant().toInt(), kUnknownDim) : kUnknownDim;
  const Expr* read = size.produced_by(Op::Size);
  return read != nullptr ? read->operand(0)->shape().at(read->attrs<AxisAttrs>().axis) : kUnknownDim;
}

Facts reshape(const Expr& expr) {
  Shape shape = Shape::of({});
  for (size_t slot = 1; slot < expr.operands().size(); ++slot) shape.dims.push_back(dim_of(*expr.operand(slot)));
  if (!input(expr).shape.open && std::ranges::count(shape.dims, kUnknownDim) == 1) {
    Dim& inferred = *std::ranges::find(shape.dims, kUnknownDim);
    inferred = 1;
    inferred = quotient(input(expr).shape.dims, shape.dims);
  }
  return with_shape(expr, shape);
}

Facts flatten(const Expr& expr) {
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

Facts squeeze(const Expr& expr) {
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  const Dim size = input(expr).shape.at(axis);
  if (size == 1) return dropped(expr, axis);
  return is_number(size) ? input(expr) : with_shape(expr, {});
}

Facts unsqueeze(const Expr& expr) {
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  Shape shape = input(expr).shape;
  const int64_t index = axis < 0 ? shape.min_rank() + 1 + axis : axis;
  if ((shape.open && axis >= 0) || index < 0 || index > shape.min_rank()) return with_shape(expr, {});
  shape.dims.insert(shape.dims.begin() + index, 1);
  return with_shape(expr, shape);
}

Facts permute(const Expr& expr) {
  const Ints& axes = expr.attrs<AxesAttrs>().axes;
  Shape from = with_min_rank(input(expr).shape, std::ssize(axes));
  from.open = false;
  Shape shape = Shape::of({});
  for (const int64_t axis : axes) shape.dims.push_back(from.at(axis));
  return with_shape(expr, shape);
}

Facts transpose(const Expr& expr) {
  Shape shape = input(expr).shape;
  const auto first = shape.index_of(expr.attrs<AxisPairAttrs>().first);
  const auto second = shape.index_of(expr.attrs<AxisPairAttrs>().second);
  if (first && second) {
    std::swap(shape.dims[*first], shape.dims[*second]);
  } else {
    std::ranges::fill(shape.dims, kUnknownDim);
  }
  return with_shape(expr, shape);
}

Facts slice(const Expr& expr) {
  const auto [axis, start, end, step] = expr.attrs<SliceAttrs>();
  if (start == 0 && end == kToTheEnd && step == 1) return input(expr);
  const Dim size = input(expr).shape.at(axis);
  if (!is_number(size)) return resized(expr, axis, kUnknownDim);
  const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t span = place(end) - place(start);
  return resized(expr, axis, span > 0 ? ((span - 1) / step) + 1 : 0);
}

Facts select(const Expr& expr) { return dropped(expr, expr.attrs<SelectAttrs>().axis); }

Facts concat(const Expr& expr) {
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  Facts facts{.dtype = input(expr).dtype};
  Dim total = 0;
  for (const Value* operand : expr.operands()) {
    if (operand->facts().dtype != facts.dtype) facts.dtype.reset();
    const Dim size = operand->shape().at(axis);
    total = is_number(total) && is_number(size) ? total + size : kUnknownDim;
    // ATen skips an empty operand of rank 1, so only the others prove the rank.
    if (facts.shape.open && operand->shape().rank() > 1) facts.shape = operand->shape();
  }
  if (std::ranges::all_of(expr.operands(), [](const Value* operand) { return operand->shape().rank() == 1; })) {
    facts.shape = Shape::of_rank(1);
  }
  if (const auto index = facts.shape.index_of(axis)) facts.shape.dims[*index] = total;
  return facts;
}

Facts split(const Expr& expr, size_t piece) {
  const auto& attrs = expr.attrs<SplitAttrs>();
  if (piece < attrs.sizes.size()) return resized(expr, attrs.axis, std::max(attrs.sizes[piece], kUnknownDim));
  const Dim total = input(expr).shape.at(attrs.axis);
  if (expr.results().size() == 1) return input(expr);
  if (!is_number(total)) return resized(expr, attrs.axis, kUnknownDim);
  const int64_t size = attrs.chunks > 0 ? (total / attrs.chunks) + (total % attrs.chunks != 0 ? 1 : 0)
                                        : std::clamp<int64_t>(attrs.size, 0, total);
  return resized(expr, attrs.axis,
                 std::max(std::min(size, total - (size * static_cast<int64_t>(piece))), kUnknownDim));
}

Ints piece_sizes(const Expr& split, int64_t total) {
  const auto& attrs = split.attrs<SplitAttrs>();
  if (total <= 0) return {};
  Ints sizes = attrs.sizes;
  if (sizes.empty()) {
    const int64_t size = attrs.chunks > 0 ? ((total - 1) / attrs.chunks) + 1 : std::min(attrs.size, total);
    if (size <= 0 || std::cmp_not_equal(((total - 1) / size) + 1, split.results().size())) return {};
    sizes.assign(split.results().size(), size);
    sizes.back() = ((total - 1) % size) + 1;
  }
  const auto fits = [&](int64_t size) { return size >= 0 && size <= total; };
  const bool is_whole = std::ranges::all_of(sizes, fits) && std::reduce(sizes.begin(), sizes.end()) == total;
  return is_whole && sizes.size() == split.results().size() ? sizes : Ints();
}

Facts pad(const Expr& expr) {
  const Ints& amounts = expr.attrs<PadAttrs>().amounts;
  Shape shape = with_min_rank(input(expr).shape, std::ssize(amounts) / 2);
  for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
    Dim& dim = shape.dims[shape.dims.size() - 1 - pair];
    const int64_t added = amounts[2 * pair] + amounts[(2 * pair) + 1];
    if (added != 0) dim = is_number(dim) ? std::max(dim + added, kUnknownDim) : kUnknownDim;
  }
  return with_shape(expr, shape);
}

}  // namespace tracefold::rules
