// Global pools, layer norms and softmaxes.
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/parallel.h>

namespace tracefold::runtime {
namespace {

using RowKernel = std::function<void(const Frame&, kernels::Rows<const float>, kernels::Rows<float>, int64_t rows)>;

// A step that maps each row of x, along its last axis, to a row of the result.
void add_row_step(Builder& builder, const Expr& expr, const View& x, std::vector<View> views,
                  const RowKernel& kernel) {
  constexpr double kFlopsOfElement = 8;
  const View from = as_matrix(builder, x);
  const View to = as_matrix(builder, builder.allocate(x.sizes, row_major(x.rank())));
  builder.bind(*expr.result(), {to.buffer, 0, x.sizes, dense_strides(x.sizes, row_major(x.rank()))});
  views.insert(views.end(), {from, to});
  const auto count = static_cast<double>(x.numel());
  builder.add_step(expr.op() == Op::Softmax ? "softmax" : "layer norm", kFlopsOfElement * count, views,
                   [=, tasks = builder.tasks_for(count)](Frame& frame) {
                     parallel(tasks, [&](int64_t task) {
                       const kernels::Range rows = kernels::Range{0, from.sizes[0]}.part(task, tasks);
                       kernel(frame, rows_of(frame, from).from(rows.begin), rows_of(frame, to).from(rows.begin),
                              rows.size());
                     });
                   });
}

}  // namespace

bool lower_global_pool(Builder& builder, const Expr& expr) {
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  const auto x = builder.float_view(*expr.operand(0));
  if (!x || x->rank() != spatial_rank + 2 || x->strides[1] != 1) return false;
  const View pixels = as_pixels(builder, *x);
  Ints sizes{x->sizes[0], x->sizes[1]};
  if (!flat) sizes.resize(x->rank(), 1);
  const View out = builder.allocate(sizes, row_major(std::ssize(sizes)));
  builder.bind(*expr.result(), out);
  const auto count = static_cast<double>(x->numel());
  builder.add_step("global pool", count, {pixels, out}, [=, tasks = builder.tasks_for(count / 4)](Frame& frame) {
    constexpr int64_t kChannelUnit = 16;
    const int64_t area = pixels.sizes[0] / out.sizes[0];
    const bool splits_images = out.sizes[0] % tasks == 0;
    parallel(tasks, [&](int64_t task) {
      const kernels::Range images =
          kernels::Range{0, out.sizes[0]}.part(splits_images ? task : 0, splits_images ? tasks : 1);
      const kernels::Range channels =
          kernels::Range{0, out.sizes[1]}.part(splits_images ? 0 : task, splits_images ? 1 : tasks, kChannelUnit);
      for (int64_t image = images.begin; image < images.end; ++image) {
        kernels::column_means(rows_of(frame, pixels).from(image * area, channels.begin),
                              frame[out] + (image * out.sizes[1]) + channels.begin, area, channels.size());
      }
    });
  });
  return true;
}

bool lower_layer_norm(Builder& builder, const Expr& expr) {
  const auto& [shape, epsilon] = expr.attrs<LayerNormAttrs>();
  const auto x = builder.float_view(*expr.operand(0));
  if (!x || x->rank() == 0 || shape != Ints{x->sizes.back()}) return false;
  std::vector<View> views;
  std::array<std::optional<View>, 2> parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (expr.operand(i + 1)->is_none()) continue;
    const auto view = builder.float_view(*expr.operand(i + 1));
    if (!view || view->sizes != shape || !view->has_strides({1})) return false;
    parameters.at(i) = views.emplace_back(*view);
  }
  add_row_step(builder, expr, *x, views,
               [parameters, width = shape.front(), small = static_cast<float>(epsilon)](
                   const Frame& frame, auto from, auto to, int64_t rows) {
                 const auto& [weight, bias] = parameters;
                 kernels::layer_norm(from, weight ? frame[*weight] : nullptr, bias ? frame[*bias] : nullptr, small,
                                     to, rows, width);
               });
  return true;
}

bool lower_softmax(Builder& builder, const Expr& expr) {
  const auto x = builder.float_view(*expr.operand(0));
  const int64_t axis = expr.attrs<AxisAttrs>().axis;
  if (!x || x->rank() == 0 || (axis != -1 && axis != x->rank() - 1)) return false;
  add_row_step(builder, expr, *x, {},
               [width = x->sizes.back()](const Frame& /*frame*/, auto from, auto to, int64_t rows) {
                 kernels::softmax(from, {}, to, rows, width);
               });
  return true;
}

}  // namespace tracefold::runtime
