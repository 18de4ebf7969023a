#include <tracefold/runtime/convolution/stage.h>

#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::Sweep;

// Sets the pixels around the image to the byte or the float that stands for zero.
void fill_border(const Stage& stage, const kernels::Cells& padded) {
  const Extent whole = stage.padded_input();
  const int64_t pixel_bytes =
      whole.channels * static_cast<int64_t>(padded.encoding.has_bytes() ? 1 : sizeof(float));
  const auto fill = [&](int64_t first, int64_t end) {
    std::memset(padded.from(first).data, padded.encoding.zero_point, (end - first) * pixel_bytes);
  };
  int64_t next = 0;
  for (int64_t image = 0; image < whole.images; ++image) {
    for (int64_t y = 0; y < stage.in.height; ++y) {
      const int64_t inside =
          (((image * whole.height) + stage.window.y.pad_begin + y) * whole.width) + stage.window.x.pad_begin;
      fill(std::exchange(next, inside + stage.in.width), inside);
    }
  }
  fill(next, whole.pixels());
}

}  // namespace

// As ATen has it, the last window of a pool that rounds up must start before the padding at the end.
int64_t output_size(const Sweep& sweep, int64_t size, bool rounds_up) {
  const int64_t room = size + sweep.pad_begin + sweep.pad_end - sweep.reach();
  if (room < 0) return 0;
  const int64_t count = (rounds_up ? kernels::ceil_div(room, sweep.stride) : room / sweep.stride) + 1;
  return rounds_up && sweep.first(count - 1) >= size ? count - 1 : count;
}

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
    if (c10::multiply_integers(pool.kernel) > kernels::kMostWindowTaps) return {};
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

void Extent::for_images(kernels::Range rows, c10::function_ref<void(int64_t, kernels::Range)> visit) const {
  for (int64_t index = rows.begin / height; index * height < rows.end; ++index)
    visit(index,
          {std::max<int64_t>(rows.begin - (index * height), 0), std::min(rows.end - (index * height), height)});
}

std::optional<Stage> Stage::take(Parts& parts, const Weights& weights) {
  const std::vector<Sweep> sweeps = sweeps_of(*parts.next());
  if (sweeps.empty() || sweeps.size() > 2) return std::nullopt;
  Stage stage{.expr = &parts.advance(),
              .window = {sweeps.size() == 1 ? Sweep() : sweeps.front(), sweeps.back()},
              .spatial_rank = std::ssize(sweeps)};
  if (stage.expr->op() == Op::Conv) {
    stage.kind = packing_of(*stage.expr) == Packing::Matrix ? Kind::Dense : Kind::Depthwise;
    stage.layer = {*stage.expr, weights};
    stage.epilogue = Epilogue::take(parts);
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
  if (is_conv && in.channels != layer.inputs() * expr->attrs<ConvAttrs>().groups) return false;
  const bool rounds_up = !is_conv && expr->attrs<PoolAttrs>().ceil_mode;
  out = {in.images, is_conv ? layer.outputs() : in.channels, output_size(window.y, in.height, rounds_up),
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

Extent Stage::padded_input() const {
  return {in.images, in.channels, in.height + window.y.pad_begin + window.y.pad_end,
          in.width + window.x.pad_begin + window.x.pad_end};
}

template <class T>
PatchLayout<T> Stage::patches(int64_t pixel_stride) const {
  if (is_pointwise()) return {{nullptr, pixel_stride, in.channels}, {0}};
  const Extent padded = padded_input();
  const int64_t row_stride = padded.width * pixel_stride;
  // Neighbouring taps of a row are one segment if nothing lies between their pixels.
  const int64_t joined = pixel_stride == in.channels && window.x.dilation == 1 ? window.x.taps : 1;
  Dims offsets;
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
template PatchLayout<float> Stage::patches(int64_t) const;
template PatchLayout<uint8_t> Stage::patches(int64_t) const;

Matrix Stage::load_input(Binder& binder, const View& x) const {
  if (kind != Kind::Dense || !is_padded()) return as_pixels(binder, in.as_batch(x));
  const View padded = binder.allocate_like(x, padded_input().sizes(), channels_last(4));
  Matrix pixels = as_pixels(binder, padded);
  binder.add_step({"pad"},
                  [stage = *this, pixels](const Frame& frame) { fill_border(stage, frame.cells(pixels)); });
  add_copy(binder, in.as_batch(x),
           padded.narrowed(2, window.y.pad_begin, in.height).narrowed(3, window.x.pad_begin, in.width));
  return pixels;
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
