#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/lower/common/parameters.h>

#include <numeric>

namespace tracefold::runtime {
namespace {

struct GroupNorm {
  const Expr* expr;
  int64_t groups;
  float epsilon;
};

// A decomposed export passes the sizes too, and ATen checks them.
bool has_stated_sizes(const Binder& binder, const Expr& expr, const View& x) {
  const auto states = [&](std::string_view name, int64_t size) {
    const Value* stated = argument_named(expr, name);
    return stated == nullptr || (binder.known(*stated) != nullptr && binder.known(*stated)->toInt() == size);
  };
  return states("N", x.sizes[0]) && states("C", x.sizes[1]) && states("HxW", x.numel() / x.sizes[0] / x.sizes[1]);
}

bool bind_group_norm(Binder& binder, const GroupNorm& norm) {
  const Expr& expr = *norm.expr;
  const View* x = binder.reals(*expr.operand(0));
  if (x == nullptr || x->rank() < 2 || x->sizes[1] % norm.groups != 0 || !has_stated_sizes(binder, expr, *x))
    return false;
  const auto weight = Parameter::of(binder, *argument_named(expr, "weight"), x->sizes[1]);
  const auto bias = Parameter::of(binder, *argument_named(expr, "bias"), x->sizes[1]);
  if (!weight || !bias) return false;

  const Matrix in = as_pixels(binder, as_floats(binder, *x));
  const Matrix out = as_pixels(binder, binder.allocate_result(*expr.result(), x->sizes, channels_last(x->rank())));
  // A task takes whole groups of an image, in whole cache lines.
  const int64_t group_size = in.columns / norm.groups;
  const int64_t area = in.rows / x->sizes[0];
  const auto count = static_cast<double>(x->numel());
  const Tasks tasks(binder.threads_for(count / 2), {x->sizes[0]}, {in.columns, std::lcm(group_size, 16)});
  const Matrix scratch = binder.allocate_scratch(tasks, 2 * in.columns);
  binder.add_step(
      {"group norm", 8 * count}, tasks, [=, weight = *weight, bias = *bias](const Frame& frame, const Task& task) {
        const int64_t first = task.columns.begin;
        const kernels::NormParameters parameters{weight.at(frame, first), bias.at(frame, first), norm.epsilon};
        for (int64_t image = task.rows.begin; image < task.rows.end; ++image) {
          kernels::group_norm(frame.floats(in).from(image * area, first), group_size, parameters,
                              frame.floats(out).from(image * area, first), area, task.columns.size(),
                              frame.floats(scratch)[task.index]);
        }
      });
  return true;
}

Bind group_norm(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const Value* groups = argument_named(expr, expr.results().size() == 1 ? "num_groups" : "group");
  const std::optional<double> epsilon = argument_named(expr, "eps")->immediate();
  const auto is_unread = [](const Value* statistic) { return statistic->uses().empty(); };
  if (groups->immediate().value_or(0) < 1 || !epsilon ||
      !std::ranges::all_of(std::span(expr.results()).subspan(1), is_unread))
    return {};
  const GroupNorm norm{&expr, groups->constant().toInt(), static_cast<float>(*epsilon)};
  return [norm](Binder& binder) { return bind_group_norm(binder, norm); };
}

TRACEFOLD_REGISTER_LOWERING(group_norm, .aten = "group_norm native_group_norm");

}  // namespace
}  // namespace tracefold::runtime
