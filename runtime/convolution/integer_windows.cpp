// Convolutions and pools on bytes. Each writes bytes too, if only a quantize reads its result.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/convolution/integer_winograd.h>
#include <tracefold/runtime/convolution/stage.h>
#include <tracefold/runtime/matrix/integers.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

// `kernel` takes the frame, an image, and some of its rows.
void add_window_step(Binder& binder, const Stage& stage, auto kernel) {
  Work work = stage.work();
  work.kernel = "int8 " + work.kernel;
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {stage.out.images * stage.out.height});
  binder.add_step(std::move(work), tasks,
                  [out = stage.out, kernel = std::move(kernel)](const Frame& frame, const Task& task) {
                    out.for_images(task.rows, [&](int64_t image, Range rows) { kernel(frame, image, rows); });
                  });
}

// `owner` keeps the taps alive.
void add_depthwise(Binder& binder, const Stage& stage, const Matrix& in, const int32_t* taps,
                   const Requantizer& requantizer, const std::shared_ptr<const void>& owner = nullptr) {
  const std::vector<uint8_t> padding(stage.in.channels + kernels::kByteSlack, in.encoding.zero_point);
  add_window_step(binder, stage, [=, kept = owner](const Frame& frame, int64_t image, Range rows) {
    kernels::depthwise(stage.in.image(frame.bytes(in), image), stage.window, taps, padding.data(),
                       requantizer.at(frame).from(image * stage.out.height * stage.out.width), stage.out.width,
                       rows);
  });
}

// For sums of `count` bytes.
Requantizer averaging(const Matrix& in, int64_t count, const Matrix& out) {
  const int64_t padded = kernels::round_up(out.columns, kernels::lanes());
  return {in.encoding,
          std::vector(padded, 1 / static_cast<float>(count)).data(),
          std::vector(padded, static_cast<int32_t>(count)).data(),
          nullptr,
          {},
          out};
}

void add_stage(Binder& binder, const Stage& stage, const Matrix& in, const Matrix& out) {
  if (stage.kind == Stage::Kind::Dense)
    return add_integer_product(binder, "int8 " + stage.work().kernel, stage.layer, in,
                               stage.patches<uint8_t>(in.stride), stage.epilogue, out);
  if (stage.kind == Stage::Kind::Depthwise) {
    const PackedIntegers packed = pack_for_depthwise(stage.layer);
    return add_depthwise(binder, stage, in, packed.weights,
                         {in.encoding, packed.scales, packed.sums, stage.layer.bias(), stage.epilogue, out});
  }
  if (stage.expr->op() == Op::AvgPool) {
    const int64_t count = stage.window.y.taps * stage.window.x.taps;
    const auto ones = std::make_shared<const std::vector<int32_t>>(
        count * kernels::round_up(stage.in.channels, kernels::lanes()), kernels::sums_exactly() ? 0x01010101 : 1);
    return add_depthwise(binder, stage, in, ones->data(), averaging(in, count, out), ones);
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

bool bind_window(Binder& binder, const Stage& compiled, bool may_use_winograd) {
  const View* x = binder.floats(*compiled.expr->operand(0));
  if (x == nullptr || !x->encoding.has_bytes()) return false;
  Stage stage = compiled;
  if (!stage.measure(binder, x->sizes)) return false;
  stage.arrange_addend(binder, /*may_be_bytes=*/true);
  const Matrix out = stage.allocate_result(
      binder, stage.expr->op() == Op::MaxPool ? x->encoding : binder.encoding_for(*stage.result));
  const Matrix in = stage.load_input(binder, *x);
  if (!may_use_winograd || !add_integer_winograd_step(binder, stage, in, out)) add_stage(binder, stage, in, out);
  return true;
}

Bind integer_window(Parts& parts, const Shared& shared) {
  if (parts.next()->op() == Op::Conv && shared.weights.integers(*parts.next()) == nullptr) return {};
  const std::optional<Stage> stage = Stage::take(parts, shared.weights);
  if (!stage || (stage->expr->op() == Op::AvgPool && !has_whole_windows(*stage))) return {};
  const bool may_use_winograd = shared.config.winograd && stage->kind == Stage::Kind::Dense;
  return
      [stage = *stage, may_use_winograd](Binder& binder) { return bind_window(binder, stage, may_use_winograd); };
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
                  [=, requantizer = averaging(pixels, area, out)](const Frame& frame) {
                    auto* totals = static_cast<int32_t*>(frame.start(sums));
                    for (int64_t image = 0; image < out.rows; ++image) {
                      kernels::column_sums(frame.bytes(pixels).from(image * area), totals, area, out.columns);
                      kernels::requantize({totals}, requantizer.at(frame).from(image), 1, out.columns);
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
