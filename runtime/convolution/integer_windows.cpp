// Depthwise convolutions and pools on bytes. Each writes bytes too, if only a quantize reads its result.
#include <tracefold/runtime/kernels/convolution/integer_windows.h>

#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/convolution/stage.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

// `kernel` takes the frame, an image, and some of its rows.
void add_window_step(Binder& binder, const Stage& stage, auto kernel) {
  Work work = stage.work();
  work.kernel = "int8 " + work.kernel;
  work.arithmetic = "int8";
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {stage.out.images * stage.out.height});
  binder.add_step(std::move(work), tasks,
                  [height = stage.out.height, kernel = std::move(kernel)](const Frame& frame, const Task& task) {
                    for_each_matrix(task.rows, height,
                                    [&](int64_t image, Range rows) { kernel(frame, image, rows); });
                  });
}

// Where sums are exact, a unit holds the taps of four rows, and otherwise one.
PackedIntegers pack_taps(const PackedLayer& layer) {
  const at::Tensor integers = integers_of(layer);
  const at::Tensor rows = integers.view({integers.size(0), -1, layer.shape().sweeps[2].taps});
  const at::Tensor units =
      kernels::cpu().sums_exactly
          ? padded_to(rows.mT(), kernels::round_up(rows.size(1), 4)).unflatten(2, {-1, 4}).transpose(1, 2)
          : rows.to(at::kInt).unsqueeze(3);
  return PackedIntegers::of(layer, integers,
                            {units.size(0), units.size(1) * units.size(2), 4, kernels::lanes(), kernels::lanes()},
                            units);
}

// The means of `count` bytes, as sums with weights of 1.
struct Averages {
  Averages(const kernels::Encoding& input, int64_t count, int64_t channels)
      : requantizer(input, std::vector(channels, 1 / static_cast<float>(count)),
                    std::vector(channels, static_cast<int32_t>(count))),
        zeros(channels + kernels::lanes()) {}

  kernels::Output into(const kernels::Cells& out) const { return requantizer({.bias = zeros.data(), .out = out}); }

  Requantizer requantizer;
  std::vector<float> zeros;
};

// `taps` and `output` are functions, and the second takes the frame.
void add_depthwise(Binder& binder, const Stage& stage, const Matrix& in, auto taps, auto output) {
  std::vector<uint8_t> padding(stage.in.channels + kernels::kByteSlack, in.encoding.zero_point);
  add_window_step(
      binder, stage,
      [in, from = stage.in, to = stage.out, window = stage.window, padding = std::move(padding),
       taps = std::move(taps), output = std::move(output)](const Frame& frame, int64_t image, Range rows) {
        kernels::depthwise(from.image(frame.bytes(in), image), window, taps(), padding.data(),
                           output(frame).from(image * to.height * to.width), to.width, rows);
      });
}

void add_stage(Binder& binder, const Stage& stage, const Matrix& in, const Matrix& out) {
  if (stage.kind == Stage::Kind::Depthwise) {
    const PackedLayer& layer = stage.layer;
    const PackedIntegers& packed =
        layer.weights().derived(layer.weight(), {Form::Kind::IntegerDepthwise}, [&] { return pack_taps(layer); });
    return add_depthwise(
        binder, stage, in, [&packed] { return reinterpret_cast<const int32_t*>(packed.weight.panels.get()); },
        [requantizer = packed.requantizer(in.encoding), to = stage.destination(out)](const Frame& frame) {
          return requantizer(to.at(frame));
        });
  }
  if (stage.expr->op() == Op::AvgPool) {
    const int64_t count = stage.window.y.taps * stage.window.x.taps;
    std::vector<int32_t> ones(count * kernels::round_up(in.columns, kernels::lanes()),
                              kernels::cpu().sums_exactly ? 0x01010101 : 1);
    return add_depthwise(
        binder, stage, in, [ones = std::move(ones)] { return ones.data(); },
        [averages = Averages(in.encoding, count, in.columns), out](const Frame& frame) {
          return averages.into(frame.cells(out));
        });
  }
  add_window_step(binder, stage, [=](const Frame& frame, int64_t image, Range rows) {
    kernels::max_pool(stage.in.image(frame.bytes(in), image), stage.window,
                      stage.out.image(frame.bytes(out), image), rows);
  });
}

// Whether every window of an average pool has the same divisor.
bool has_whole_windows(const Stage& stage) {
  const auto& pool = stage.expr->attrs<PoolAttrs>();
  return !pool.ceil_mode && (pool.count_padding || !stage.is_padded());
}

bool bind_window(Binder& binder, const Stage& compiled) {
  const View* x = binder.floats(*compiled.expr->operand(0));
  if (x == nullptr || !x->encoding.has_bytes()) return false;
  Stage stage = compiled;
  if (!stage.measure(binder, x->sizes)) return false;
  stage.arrange_addend(binder, /*may_be_bytes=*/true);
  const Matrix out = stage.allocate_result(
      binder, stage.expr->op() == Op::MaxPool ? x->encoding : binder.encoding_for(*stage.result));
  add_stage(binder, stage, as_pixels(binder, stage.in.as_batch(*x)), out);
  return true;
}

Bind integer_window(Parts& parts, const Shared& shared) {
  const std::optional<Stage> stage = Stage::take(parts, shared.weights);
  if (!stage || stage->kind == Stage::Kind::Dense ||
      (stage->kind == Stage::Kind::Depthwise && !stage->layer.has_integers()) ||
      (stage->expr->op() == Op::AvgPool && !has_whole_windows(*stage)))
    return {};
  return [stage = *stage](Binder& binder) { return bind_window(binder, stage); };
}

bool bind_global_pool(Binder& binder, const Expr& expr) {
  constexpr int64_t kMostTerms = 1 << 23;  // Whose sum fits 32 bits.
  const auto [spatial_rank, flat] = expr.attrs<GlobalPoolAttrs>();
  const View* x = binder.floats(*expr.operand(0));
  if (x == nullptr || !x->encoding.has_bytes() || x->rank() != spatial_rank + 2 ||
      x->numel() / x->sizes[0] / x->sizes[1] > kMostTerms)
    return false;
  const Matrix pixels = as_pixels(binder, *x);
  Dims sizes{x->sizes[0], x->sizes[1]};
  if (!flat) sizes.resize(x->rank(), 1);
  const Matrix out = as_pixels(binder, binder.allocate_result(*expr.result(), sizes, row_major(std::ssize(sizes)),
                                                              binder.encoding_for(*expr.result())));
  const View sums = binder.allocate({kernels::round_up(out.columns, kernels::lanes())}, {0}, at::kInt);
  const int64_t area = pixels.rows / out.rows;
  binder.add_step({"int8 global pool", static_cast<double>(x->numel())},
                  [=, averages = Averages(pixels.encoding, area, out.columns)](const Frame& frame) {
                    auto* totals = static_cast<int32_t*>(frame.start(sums));
                    for (int64_t image = 0; image < out.rows; ++image) {
                      kernels::column_sums(frame.bytes(pixels).from(image * area), totals, area, out.columns);
                      kernels::requantize({totals}, averages.into(frame.cells(out).from(image)), 1, out.columns);
                    }
                  });
  return true;
}

Bind integer_global_pool(Parts& parts, const Shared& /*shared*/) {
  return [&expr = parts.advance()](Binder& binder) { return bind_global_pool(binder, expr); };
}

TRACEFOLD_REGISTER_LOWERING(integer_window, .ops = {Op::Conv, Op::MaxPool, Op::AvgPool},
                            .rank = Lowering::Rank::Bytes);
TRACEFOLD_REGISTER_LOWERING(integer_global_pool, .ops = {Op::GlobalPool}, .rank = Lowering::Rank::Bytes);

}  // namespace
}  // namespace tracefold::runtime
