#include <tracefold/runtime/convolution/stage.h>

#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {

using kernels::Sweep;

// As ATen has it, the last window of a pool that rounds up must start before the padding at the end.
int64_t output_size(const Sweep& sweep, int64_t size, bool rounds_up) {
  const int64_t room = size + sweep.pad_begin + sweep.pad_end - sweep.reach();
  if (room < 0) return 0;
  const int64_t count = (rounds_up ? kernels::ceil_div(room, sweep.stride) : room / sweep.stride) + 1;
  return rounds_up && sweep.first(count - 1) >= size ? count - 1 : count;
}

std::vector<Sweep> sweeps_of(const Expr& expr) {
  if (expr.op() != Op::MaxPool && expr.op() != Op::AvgPool) return {};
  const auto& pool = expr.attrs<PoolAttrs>();
  if (c10::multiply_integers(pool.kernel) > kernels::kMostWindowTaps) return {};
  std::vector<Sweep> sweeps;
  for (size_t i = 0; i < pool.kernel.size(); ++i) {
    if (std::min(pool.kernel[i], pool.dilation[i]) < 1 || pool.padding[i] < 0 ||
        2 * pool.padding[i] > pool.kernel[i])
      return {};
    sweeps.push_back({pool.kernel[i], pool.stride[i], pool.dilation[i], pool.padding[i], pool.padding[i]});
  }
  return sweeps;
}

std::optional<Stage> Stage::take(Parts& parts, const Weights& weights) {
  Stage stage{.expr = parts.next()};
  if (const auto layer = stage.expr->op() == Op::Conv ? PackedLayer::of(*stage.expr, weights) : std::nullopt) {
    const LayerShape& shape = layer->shape();
    if (shape.is_transposed || shape.spatial_rank > 2 || (shape.groups > 1 && !shape.is_depthwise()))
      return std::nullopt;
    stage = {shape.groups > 1 ? Kind::Depthwise : Kind::Dense,
             &parts.advance(),
             nullptr,
             {shape.sweeps[1], shape.sweeps[2]},
             shape.spatial_rank,
             *layer};
    stage.epilogue = Epilogue::take(parts);
  } else {
    const std::vector<Sweep> sweeps = sweeps_of(*stage.expr);
    if (sweeps.empty() || sweeps.size() > 2) return std::nullopt;
    stage = {Kind::Pool,
             &parts.advance(),
             nullptr,
             {sweeps.size() == 1 ? Sweep() : sweeps.front(), sweeps.back()},
             std::ssize(sweeps)};
  }
  stage.result = &parts.result();
  return stage;
}

bool Stage::measure(const Binder& binder, const Dims& input_sizes) {
  const bool is_conv = kind != Kind::Pool;
  const int64_t batch_axes = std::ssize(input_sizes) - spatial_rank - 1;
  if (batch_axes != 1 && (batch_axes != 0 || (is_conv && !expr->attrs<ConvAttrs>().batch_optional))) return false;
  in = {batch_axes == 1 ? input_sizes[0] : 1, input_sizes[batch_axes],
        spatial_rank == 1 ? 1 : input_sizes[batch_axes + 1], input_sizes.back()};
  if (is_conv && in.channels != layer.shape().groups * layer.shape().inputs) return false;
  const bool rounds_up = !is_conv && expr->attrs<PoolAttrs>().ceil_mode;
  out = {in.images, is_conv ? layer.shape().columns() : in.channels, output_size(window.y, in.height, rounds_up),
         output_size(window.x, in.width, rounds_up)};
  sizes = out.sizes();
  if (spatial_rank == 1) sizes.erase(sizes.begin() + 2);
  if (batch_axes == 0) sizes.erase(sizes.begin());
  return out.pixels() > 0 && epilogue.fits(binder, sizes);
}

Work Stage::work() const {
  const auto terms = static_cast<double>(out.pixels() * out.channels * window.y.taps * window.x.taps *
                                         (kind == Kind::Dense ? in.channels : 1));
  if (kind == Kind::Pool) return {"pool", terms};
  return {fmt::format("{} {}x{}", kind == Kind::Dense ? "conv" : "depthwise", window.y.taps, window.x.taps),
          2 * terms, true};
}

void Stage::arrange_addend(Binder& binder, bool may_be_bytes) {
  if (epilogue.addend == nullptr) return;
  const View& addend = *binder.view(*epilogue.addend);
  epilogue.addend_rows = as_pixels(binder, out.as_batch(may_be_bytes ? addend : as_floats(binder, addend)));
}

Matrix Stage::allocate_result(Binder& binder, kernels::Encoding encoding) const {
  if (sizes.size() == 4)
    return as_pixels(binder, binder.allocate_result(*result, sizes, channels_last(4), encoding));
  const View batch = binder.allocate(out.sizes(), channels_last(4), encoding);
  binder.bind(*result, batch.reshaped(sizes).value_or(batch));
  return as_pixels(binder, batch);
}

}  // namespace tracefold::runtime
