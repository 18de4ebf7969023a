// Chooses the steps for ops whose operand is held in bytes. Each writes bytes too, if only a quantize reads its
// result.

#include <tracefold/core/ops/op_info.h>
#include <tracefold/runtime/lower/integer_rules.h>
#include <tracefold/runtime/lower/layouts.h>
#include <tracefold/runtime/lower/rules.h>
#include <tracefold/runtime/parallel.h>

namespace tracefold::runtime {
namespace {

using kernels::Range;

// Calls `kernel` for each task's rows of each image.
void add_window_step(Builder& builder, const Stage& stage, const std::vector<View>& views,
                     const std::function<void(const Frame&, int64_t image, Range rows)>& kernel) {
  const Extent out = stage.out;
  const int64_t tasks = builder.tasks_for(stage.flops() / static_cast<double>(kernels::lanes()));
  builder.add_step("int8 " + stage.name(), stage.flops(), views, [=](Frame& frame) {
    parallel(tasks, [&](int64_t task) {
      out.for_rows_of(task, tasks, [&](int64_t image, Range rows) { kernel(frame, image, rows); });
    });
  });
}

// `owner` keeps the taps alive.
void add_depthwise(Builder& builder, const Stage& stage, const View& in, const int32_t* taps,
                   const Requantizer& requantizer, const std::shared_ptr<const void>& owner = nullptr) {
  const std::vector<uint8_t> padding(stage.in.channels + kernels::kByteSlack, in.grid.zero_point);
  add_window_step(
      builder, stage, requantizer.with({in}), [=, kept = owner](const Frame& frame, int64_t image, Range rows) {
        kernels::depthwise(stage.in.image(cells_of(frame, in).bytes(), image), stage.window, taps, padding.data(),
                           requantizer.at(frame).from(image * stage.out.height * stage.out.width), stage.out.width,
                           rows);
      });
}

// For sums of `count` bytes.
Requantizer averaging(const View& in, int64_t count, const View& out) {
  const int64_t padded = kernels::round_up(out.sizes.back(), kernels::lanes());
  return {in.grid,
          std::vector(padded, 1 / static_cast<float>(count)).data(),
          std::vector(padded, static_cast<int32_t>(count)).data(),
          nullptr,
          {},
          out};
}

// Whether every window of an average pool has the same divisor.
bool has_whole_windows(const Stage& stage) {
  const auto& pool = stage.expr->attrs<PoolAttrs>();
  return !pool.ceil_mode && (pool.count_padding || !stage.is_padded());
}

void add_stage(Builder& builder, const Stage& stage, const View& in, const View& out) {
  if (stage.kind == Stage::Kind::Dense) return add_integer_convolution(builder, stage, in, out);
  if (stage.kind == Stage::Kind::Depthwise) {
    const PackedIntegers packed = pack_for_depthwise(builder, *stage.expr);
    return add_depthwise(
        builder, stage, in, packed.weights,
        {in.grid, packed.scales, packed.sums, padded_bias(builder, *stage.expr), stage.epilogue, out});
  }
  if (stage.expr->op() == Op::AvgPool) {
    const int64_t count = stage.window.y.taps * stage.window.x.taps;
    const auto ones = std::make_shared<const std::vector<int32_t>>(
        count * kernels::round_up(stage.in.channels, kernels::lanes()), 1);
    return add_depthwise(builder, stage, in, ones->data(), averaging(in, count, out), ones);
  }
  add_window_step(builder, stage, {in, out}, [=](const Frame& frame, int64_t image, Range rows) {
    kernels::max_pool(stage.in.image(cells_of(frame, in).bytes(), image), stage.window,
                      stage.out.image(cells_of(frame, out).bytes(), image), rows);
  });
}

bool lower_window(Builder& builder, Parts& parts, const View& x) {
  Parts ahead = parts;
  std::optional<Stage> stage = Stage::take(builder, ahead, x.sizes, Operands::MayBeBytes);
  if (!stage || (stage->expr->op() == Op::AvgPool && !has_whole_windows(*stage))) return false;
  parts = ahead;
  stage->arrange_addend(builder);
  const View out = stage->allocate_result(
      builder, parts.result(), stage->expr->op() == Op::MaxPool ? x.grid : grid_wanted_for(parts.result()));
  add_stage(builder, *stage, stage->load_input(builder, x), out);
  return true;
}

bool lower_global_average(Builder& builder, Parts& parts, const View& x) {
  constexpr int64_t kMostTerms = 1 << 23;  // Whose sum fits 32 bits.
  const auto [spatial_rank, flat] = parts.next()->attrs<GlobalPoolAttrs>();
  if (x.rank() != spatial_rank + 2 || x.numel() / x.sizes[0] / x.sizes[1] > kMostTerms) return false;
  parts.advance();
  const View pixels = as_pixels(builder, x);
  const int64_t area = pixels.sizes[0] / x.sizes[0];
  Ints sizes{x.sizes[0], x.sizes[1]};
  const View out = builder.allocate(sizes, {0, 1}, grid_wanted_for(parts.result()));
  const View sums = builder.allocate({kernels::round_up(sizes[1], kernels::lanes())}, {0}, at::kInt);
  if (!flat) sizes.resize(x.rank(), 1);
  builder.bind(parts.result(), out.reshaped(sizes).value_or(out));
  builder.add_step("int8 global pool", static_cast<double>(x.numel()), {pixels, sums, out},
                   [=, requantizer = averaging(x, area, out)](Frame& frame) {
                     auto* totals = static_cast<int32_t*>(frame.start(sums));
                     for (int64_t image = 0; image < out.sizes[0]; ++image) {
                       kernels::column_sums(cells_of(frame, pixels).bytes().from(image * area), totals, area,
                                            out.sizes[1]);
                       kernels::requantize({totals}, requantizer.at(frame).from(image), 1, out.sizes[1]);
                     }
                   });
  return true;
}

bool lower_convolution(Builder& builder, Parts& parts, const View& x) {
  constexpr int64_t kLeastDepthForMatrixUnits = 256;
  const Expr& conv = *parts.next();
  const bool is_deep = conv.operand(1)->tensor()[0].numel() >= kLeastDepthForMatrixUnits;
  if ((!packing_of(conv) || (is_deep && has_matrix_units())) && lower_integer_with_onednn(builder, parts, x))
    return true;
  return lower_window(builder, parts, x);
}

bool is_read_by_convolution(const Value& value) {
  return std::ranges::any_of(value.uses(), [](const Use& use) {
    const Expr& reader = *use.reader;
    return reader.op() == Op::Fused ? is_read_by_convolution(*reader.blocks().front()->inputs()[use.slot])
                                    : reader.op() == Op::Conv;
  });
}

bool lower_quantize(Builder& builder, const Expr& expr, View x) {
  const kernels::Grid grid = grid_of(expr.attrs<QuantizeAttrs>());
  if (!grid.has_bytes()) {
    x = builder.view(*expr.operand(0));
    x.may_round_rows = true;
  }
  if (x.grid == grid) {
    builder.bind(*expr.result(), x);
    return true;
  }
  const Ints order = is_read_by_convolution(*expr.result()) ? channels_last(x.rank()) : x.order();
  add_copy(builder, x, builder.allocate_result(*expr.result(), x.sizes, order, grid));
  return true;
}

}  // namespace

bool lower_on_bytes(Builder& builder, Parts& parts) {
  const Expr& expr = *parts.next();
  const auto x = expr.operands().empty() ? std::nullopt : builder.stored_view(*expr.operand(0));
  if (!x) return false;
  if (expr.op() == Op::Quantize) return lower_quantize(builder, parts.advance(), *x);
  const bool has_integers = has_trait(expr, Trait::Layer) && builder.weights().integers(expr) != nullptr;
  if (expr.op() == Op::Linear)
    return has_integers && (x->grid.has_bytes() || x->may_round_rows) && lower_integer_linear(builder, parts, *x);
  if (!x->grid.has_bytes()) return false;
  if (expr.op() == Op::Conv) return has_integers && lower_convolution(builder, parts, *x);
  if (expr.op() == Op::GlobalPool) return lower_global_average(builder, parts, *x);
  return (expr.op() == Op::MaxPool || expr.op() == Op::AvgPool) && lower_window(builder, parts, *x);
}

}  // namespace tracefold::runtime
