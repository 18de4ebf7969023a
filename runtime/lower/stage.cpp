#include <tracefold/runtime/lower/stage.h>

#include <tracefold/runtime/lower/layouts.h>

#include <ATen/ops/full.h>

namespace tracefold::runtime {
namespace {

using kernels::Sweep;

// As ATen has it, the last window of a pool that rounds up must start before the padding at the end.
int64_t output_size(const Sweep& sweep, int64_t size, bool rounds_up) {
  const int64_t room = size + sweep.pad_begin + sweep.pad_end - sweep.reach();
  if (room < 0) return 0;
  const int64_t count = (rounds_up ? kernels::ceil_div(room, sweep.stride) : room / sweep.stride) + 1;
  return rounds_up && sweep.first(count - 1) >= size ? count - 1 : count;
}

// One for each spatial axis; empty if our kernels cannot run the expression.
std::vector<Sweep> sweeps_of(const Expr& expr) {
  std::vector<Sweep> sweeps;
  if (expr.op() == Op::Conv && packing_of(expr)) {
    const auto& conv = expr.attrs<ConvAttrs>();
    for (size_t i = 0; i < conv.stride.size(); ++i) {
      sweeps.push_back({expr.operand(1)->tensor().size(static_cast<int64_t>(i) + 2), conv.stride[i],
                        conv.dilation[i], conv.pad_begin[i], conv.pad_end[i]});
    }
  } else if (expr.op() == Op::MaxPool || expr.op() == Op::AvgPool) {
    const auto& pool = expr.attrs<PoolAttrs>();
    if (pool.kernel.size() > 2 || c10::multiply_integers(pool.kernel) > kernels::kMostWindowTaps) return {};
    for (size_t i = 0; i < pool.kernel.size(); ++i) {
      if (2 * pool.padding[i] > pool.kernel[i]) return {};
      sweeps.push_back({pool.kernel[i], pool.stride[i], pool.dilation[i], pool.padding[i], pool.padding[i]});
    }
  }
  const auto is_valid = [](const Sweep& sweep) {
    return sweep.taps > 0 && sweep.dilation > 0 && sweep.pad_begin >= 0 && sweep.pad_end >= 0;
  };
  return std::ranges::all_of(sweeps, is_valid) ? sweeps : std::vector<Sweep>();
}

}  // namespace

void Extent::for_rows_of(int64_t task, int64_t tasks,
                         c10::function_ref<void(int64_t, kernels::Range)> visit) const {
  const kernels::Range rows = kernels::Range{0, images * height}.part(task, tasks);
  for (int64_t index = rows.begin / height; index * height < rows.end; ++index) {
    visit(index,
          {std::max<int64_t>(rows.begin - (index * height), 0), std::min(rows.end - (index * height), height)});
  }
}

std::optional<Stage> Stage::take(Builder& builder, Parts& parts, const Ints& input_sizes, Operands kind) {
  const Expr& expr = *parts.next();
  const std::vector<Sweep> sweeps = sweeps_of(expr);
  const bool is_conv = expr.op() == Op::Conv;
  const int64_t batch_axes = std::ssize(input_sizes) - std::ssize(sweeps) - 1;
  if (sweeps.empty() ||
      (batch_axes != 1 && (batch_axes != 0 || (is_conv && !expr.attrs<ConvAttrs>().batch_optional))))
    return std::nullopt;

  const bool is_flat = sweeps.size() == 1;
  Stage stage{Kind::Pool, &expr, {is_flat ? Sweep() : sweeps.front(), sweeps.back()}};
  stage.in = {batch_axes == 1 ? input_sizes[0] : 1, input_sizes[batch_axes],
              is_flat ? 1 : input_sizes[batch_axes + 1], input_sizes.back()};
  const bool rounds_up = !is_conv && expr.attrs<PoolAttrs>().ceil_mode;
  stage.out = {stage.in.images, stage.in.channels, output_size(stage.window.y, stage.in.height, rounds_up),
               output_size(stage.window.x, stage.in.width, rounds_up)};
  if (is_conv) {
    const at::Tensor& weight = expr.operand(1)->tensor();
    if (stage.in.channels != weight.size(1) * expr.attrs<ConvAttrs>().groups) return std::nullopt;
    stage.kind = packing_of(expr) == Packing::Matrix ? Kind::Dense : Kind::Depthwise;
    stage.out.channels = weight.size(0);
  }
  if (stage.out.pixels() == 0) return std::nullopt;
  stage.sizes = stage.out.sizes();
  if (is_flat) stage.sizes.erase(stage.sizes.begin() + 2);
  if (batch_axes == 0) stage.sizes.erase(stage.sizes.begin());
  parts.advance();
  if (is_conv) stage.epilogue = Epilogue::take(builder, parts, stage.sizes, kind);
  return stage;
}

double Stage::flops() const {
  const int64_t terms = window.y.taps * window.x.taps * (kind == Kind::Dense ? in.channels : 1);
  return (kind == Kind::Pool ? 1.0 : 2.0) * static_cast<double>(out.pixels() * out.channels * terms);
}

std::string Stage::name() const {
  if (kind == Kind::Pool) return "pool";
  return fmt::format("{} {}x{}", kind == Kind::Dense ? "conv" : "depthwise", window.y.taps, window.x.taps);
}

Extent Stage::padded_input() const {
  return {in.images, in.channels, in.height + window.y.pad_begin + window.y.pad_end,
          in.width + window.x.pad_begin + window.x.pad_end};
}

template <class T>
std::pair<kernels::PatchesOf<T>, Ints> Stage::patches(int64_t pixel_stride) const {
  if (is_pointwise()) return {{nullptr, pixel_stride, in.channels}, {0}};
  const Extent padded = padded_input();
  const int64_t row_stride = padded.width * pixel_stride;
  // Neighbouring taps of a row are one segment if nothing lies between their pixels.
  const int64_t joined = pixel_stride == in.channels && window.x.dilation == 1 ? window.x.taps : 1;
  Ints offsets;
  for (int64_t y = 0; y < window.y.taps; ++y) {
    for (int64_t x = 0; x < window.x.taps; x += joined)
      offsets.push_back((y * window.y.dilation * row_stride) + (x * window.x.dilation * pixel_stride));
  }
  return {{.pixel_step = window.x.stride * pixel_stride,
           .segment_length = joined * in.channels,
           .width = out.width,
           .row_step = window.y.stride * row_stride,
           .height = out.height,
           .image_step = padded.height * row_stride},
          std::move(offsets)};
}
template std::pair<kernels::PatchesOf<uint8_t>, Ints> Stage::patches(int64_t) const;

Product Stage::product(const Builder& builder, int64_t pixel_stride) const {
  const auto [walk, offsets] = patches<float>(pixel_stride);
  Product product(builder, *expr, walk, offsets);
  if (prologue)
    product.set_prologue(prologue->formula, {prologue->operands.begin() + 1, prologue->operands.end()},
                         in.height * in.width);
  return product;
}

View Stage::load_input(Builder& builder, const View& x) const {
  if (kind != Kind::Dense || !is_padded()) return as_pixels(builder, in.as_batch(x));
  const View padded = builder.allocate_like(x, padded_input().sizes(), channels_last(4));
  const auto& [down, across] = window;
  const View rows = padded.narrowed(2, down.pad_begin, in.height);
  View zero = builder.constant(
      at::full({padded_input().width, 1, in.channels}, x.grid.zero_point, x.dtype).permute({2, 1, 0}));
  zero.grid = x.grid;
  for (const View& border :
       {padded.narrowed(2, 0, down.pad_begin), padded.narrowed(2, down.pad_begin + in.height, down.pad_end),
        rows.narrowed(3, 0, across.pad_begin), rows.narrowed(3, across.pad_begin + in.width, across.pad_end)}) {
    if (border.numel() > 0)
      add_copy(builder, zero.narrowed(2, 0, border.sizes[3]).broadcast_to(border.sizes), border);
  }
  add_copy(builder, in.as_batch(x), rows.narrowed(3, across.pad_begin, in.width));
  return as_pixels(builder, padded);
}

void Stage::arrange_addend(Builder& builder) {
  if (epilogue.addend) epilogue.addend = as_pixels(builder, out.as_batch(*epilogue.addend));
}

View Stage::allocate_result(Builder& builder, const Value& value, kernels::Grid grid) const {
  const View result = sizes == out.sizes() ? builder.allocate_result(value, sizes, channels_last(4), grid)
                                           : builder.allocate(out.sizes(), channels_last(4), grid);
  builder.bind(value, result.reshaped(sizes).value_or(result));
  return as_pixels(builder, result);
}

}  // namespace tracefold::runtime
