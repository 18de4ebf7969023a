// Resizing: linear along up to three axes, one after another, and nearest by whole factors. The sources and weights
// come from ATen's own formulas.
#include <tracefold/runtime/compile/lowering.h>

#include <ATen/native/UpSample.h>

namespace tracefold::runtime {
namespace {

namespace native = at::native;

struct Resize : ResizeCall {
  const Expr* expr;
};

// The result's sizes, and the factor that the caller gave for each resized axis.
struct Target {
  Dims sizes;
  std::span<const std::optional<double>> factors;
};

std::optional<Target> target_of(const Binder& binder, const Resize& resize, const View& x) {
  Target target{{x.sizes[0], x.sizes[1]}, resize.factors};
  if (resize.sizes->is_none()) {
    std::vector<double> factors;
    for (const std::optional<double>& factor : resize.factors) factors.push_back(factor.value_or(1));
    target.sizes.append(native::upsample::compute_output_size(x.sizes, std::nullopt, factors));
  } else {
    target.sizes.append(binder.known_integers(*resize.sizes).value_or(Dims()));
  }
  return std::ssize(target.sizes) == x.rank() && std::ranges::min(target.sizes) > 0 ? std::optional(target)
                                                                                    : std::nullopt;
}

// Whether each input is repeated the same number of times, however ATen rounds.
bool repeats_evenly(int64_t in, int64_t out, std::optional<double> factor) {
  const int64_t times = out / in;
  if (out % in != 0 || factor.value_or(times) != static_cast<double>(times)) return false;
  return std::ranges::all_of(std::views::iota(int64_t{0}, in),
                             [&](int64_t i) { return native::nearest_idx(i * times, in, out, factor) == i; });
}

bool bind_nearest(Binder& binder, const Value& result, const View& x, const Target& target) {
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    if (!repeats_evenly(x.sizes[axis], target.sizes[axis], target.factors[axis - 2])) return false;
  }
  // Neighbours are copied a pixel at a time.
  if (!x.has_channels_last()) return false;
  View from = as_floats(binder, x);
  View to = binder.allocate_result(result, target.sizes, channels_last(x.rank()));
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    const int64_t times = to.sizes[axis] / from.sizes[axis];
    from = from.with_axis(axis + 1, times);
    to = to.unflattened(axis, times);
  }
  add_copy(binder, from, to);
  return true;
}

std::vector<kernels::Blend> blends_of(int64_t in, int64_t out, std::optional<double> factor, bool aligns_corners) {
  const auto ratio = native::area_pixel_compute_scale<float>(in, out, aligns_corners, factor);
  std::vector<kernels::Blend> blends(out);
  for (int64_t i = 0; i < out; ++i) {
    auto& [sources, weights] = blends[i];
    native::compute_source_index_and_lambda<float, float>(sources[0], sources[1], weights[0], weights[1], ratio, i,
                                                          in, out, aligns_corners);
  }
  return blends;
}

// Both lie without gaps, in the same order.
void add_blend(Binder& binder, const View& from, const View& to, int64_t axis, std::vector<kernels::Blend> blends) {
  const int64_t columns = to.strides[axis];
  const Matrix in = Matrix::at(from, from.numel() / columns, columns, columns);
  const Matrix out = Matrix::at(to, to.numel() / columns, columns, columns);
  const auto count = static_cast<double>(to.numel());
  binder.add_step(
      {"resize", 3 * count}, Tasks(binder.threads_for(count / 2), {out.rows}),
      [in, out, size = from.sizes[axis], blends = std::move(blends)](const Frame& frame, const Task& task) {
        for_each_matrix(task.rows, std::ssize(blends), [&](int64_t line, kernels::Range some) {
          kernels::blend_rows(frame.floats(in).from(line * size),
                              std::span(blends).subspan(some.begin, some.size()),
                              frame.floats(out).from((line * std::ssize(blends)) + some.begin), out.columns);
        });
      });
}

// The last axis goes first, while the others are still small, since its rows are the shortest.
void bind_interpolation(Binder& binder, const Resize& resize, const View& x, const Target& target) {
  const Value& result = *resize.expr->result();
  const Dims order = binder.is_returned(result) ? row_major(x.rank()) : x.usual_order();
  View from = as_dense(binder, as_floats(binder, x), order);
  for (int64_t axis = x.rank() - 1; axis >= 2; --axis) {
    Dims sizes = from.sizes;
    sizes[axis] = target.sizes[axis];
    const View to = axis == 2 && binder.is_returned(result) ? binder.allocate_result(result, sizes, order)
                                                            : binder.allocate(sizes, order);
    add_blend(binder, from, to, axis,
              blends_of(from.sizes[axis], sizes[axis], target.factors[axis - 2], resize.aligns_corners));
    from = to;
  }
  binder.bind(result, from);
}

bool bind_resize(Binder& binder, const Resize& resize) {
  const View* x = binder.floats(*resize.expr->operand(0));
  const auto target =
      x != nullptr && x->rank() == std::ssize(resize.factors) + 2 ? target_of(binder, resize, *x) : std::nullopt;
  if (!target) return false;
  if (!resize.is_linear) return bind_nearest(binder, *resize.expr->result(), *x, *target);
  bind_interpolation(binder, resize, *x, *target);
  return true;
}

Bind resize(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto call = ResizeCall::of(expr);
  if (!call) return {};
  return [resize = Resize{*call, &expr}](Binder& binder) { return bind_resize(binder, resize); };
}

TRACEFOLD_REGISTER_LOWERING(resize, .ops = {Op::Resize});

}  // namespace
}  // namespace tracefold::runtime
