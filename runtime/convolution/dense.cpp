// A convolution that mixes channels, of any rank, with its epilogue. Pointwise ones and bands are in
// convolutions.cpp.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/convolution/direct.h>
#include <tracefold/runtime/convolution/winograd.h>
#include <tracefold/runtime/elementwise/epilogue.h>

#include <fmt/ranges.h>

namespace tracefold::runtime {
namespace {

using kernels::Point;

struct Dense {
  DenseLayer layer;
  Epilogue epilogue;
  const Value* result;
  bool may_use_winograd;
};

// Matrices of pixels.
struct Places {
  Matrix in;
  Epilogue epilogue;
  Matrix out;

  Convolution::Operands at(const Frame& frame) const {
    return {frame.floats(in), epilogue.at(frame), frame.floats(out)};
  }
};

Point spatial_sizes(const Dims& sizes) {
  Point point{1, 1, 1};
  std::copy_backward(sizes.begin() + 2, sizes.end(), point.end());
  return point;
}

std::string direct_name(const DenseLayer& layer) {
  const Point taps = layer.taps();
  return fmt::format("{}{}conv {}", layer.attrs().groups > 1 ? "grouped " : "",
                     layer.attrs().transposed ? "transposed " : "",
                     fmt::join(std::span(taps).last(std::max<size_t>(layer.attrs().stride.size(), 2)), "x"));
}

// As PyTorch counts them, padding and all.
double flops_of(const Convolution& convolution) {
  const auto& [layer, images, in, out] = convolution;
  return 2.0 * static_cast<double>(images * kernels::volume_of(layer->attrs().transposed ? in : out)) *
         static_cast<double>(layer->expr().operand(1)->tensor().numel());
}

void add_winograd_step(Binder& binder, const Convolution& convolution, const Winograd& winograd,
                       const Places& places) {
  const Matrix scratch = binder.allocate_scratch(winograd.tasks(), winograd.scratch_floats());
  binder.add_step({winograd.name(), flops_of(convolution), true}, winograd.tasks(),
                  [winograd, places, scratch](const Frame& frame, const Task& task) {
                    winograd.run(task, places.at(frame), frame.floats(scratch)[task.index]);
                  });
}

// A tap of few channels is too short to be worth finding.
bool joins_taps(const DenseLayer& layer) {
  constexpr int64_t kFewChannels = 12;
  return layer.inputs() <= kFewChannels && layer.attrs().groups == 1 && !layer.attrs().transposed &&
         layer.sweep(2).taps > 1 && layer.sweep(2).dilation == 1;
}

View with_padded_rows(Binder& binder, const View& x, const kernels::Sweep& sweep) {
  if (sweep.pad_begin + sweep.pad_end == 0) return as_dense(binder, x, channels_last(x.rank()));
  Dims sizes = x.sizes;
  sizes.back() += sweep.pad_begin + sweep.pad_end;
  Dims start(x.rank(), 0);
  start.back() = sweep.pad_begin;
  View padded = binder.allocate(sizes, channels_last(x.rank()));
  add_padded_copy(binder, x, start, 0, padded);
  return padded;
}

void add_direct_step(Binder& binder, Convolution convolution, View x, Places places) {
  const DenseLayer& layer = *convolution.layer;
  if (joins_taps(layer)) x = with_padded_rows(binder, x, layer.sweep(2));
  convolution.in = spatial_sizes(x.sizes);
  places.in = as_pixels(binder, x);
  const Direct direct(binder, convolution, joins_taps(layer));
  const Matrix scratch =
      direct.scratch_floats() > 0 ? binder.allocate_scratch(direct.tasks(), direct.scratch_floats()) : Matrix();
  binder.add_step({direct_name(layer), flops_of(convolution), true}, direct.tasks(),
                  [direct, places, scratch](const Frame& frame, const Task& task) {
                    direct.run(task, places.at(frame), frame.floats(scratch)[task.index]);
                  });
}

bool bind_dense(Binder& binder, const Dense& dense) {
  const DenseLayer& layer = dense.layer;
  const View* input = binder.floats(*layer.expr().operand(0));
  if (input == nullptr) return false;
  const bool lacks_batch = layer.attrs().batch_optional && input->rank() == std::ssize(layer.attrs().stride) + 1;
  const auto as_batch = [&](const View& view) { return lacks_batch ? view.with_axis(0) : view; };
  const std::optional<Dims> sizes = result_sizes(layer.expr(), as_batch(*input).sizes);
  if (!sizes || !dense.epilogue.fits(binder, Dims(sizes->begin() + (lacks_batch ? 1 : 0), sizes->end())))
    return false;

  const View x = as_batch(as_floats(binder, *input));
  Places places{.epilogue = dense.epilogue};
  if (const Value* addend = dense.epilogue.addend)
    places.epilogue.addend_rows = as_pixels(binder, as_batch(as_floats(binder, *binder.view(*addend))));
  const Dims order = channels_last(x.rank());
  const View out =
      lacks_batch ? binder.allocate(*sizes, order) : binder.allocate_result(*dense.result, *sizes, order);
  if (lacks_batch) binder.bind(*dense.result, out.without_axis(0));
  places.out = as_pixels(binder, out);

  const Convolution convolution{&layer, x.sizes[0], spatial_sizes(x.sizes), spatial_sizes(*sizes)};
  if (const auto winograd = dense.may_use_winograd ? Winograd::choose(binder, convolution) : std::nullopt) {
    places.in = as_pixels(binder, x);
    add_winograd_step(binder, convolution, *winograd, places);
  } else {
    add_direct_step(binder, convolution, x, places);
  }
  return true;
}

Bind dense_convolution(Parts& parts, const Shared& shared) {
  const Expr& conv = parts.advance();
  const std::optional<DenseLayer> layer = DenseLayer::of(conv, shared.weights);
  if (!layer || packing_of(conv) == Packing::Depthwise) return {};
  const auto is_pointwise = [&](size_t axis) { return layer->sweep(axis) == kernels::Sweep(); };
  if (packing_of(conv) && is_pointwise(1) && is_pointwise(2)) return {};
  const Epilogue epilogue = Epilogue::take(parts);
  return [dense = Dense{*layer, epilogue, &parts.result(), shared.config.winograd}](Binder& binder) {
    return bind_dense(binder, dense);
  };
}

TRACEFOLD_REGISTER_LOWERING(dense_convolution, .ops = {Op::Conv});

}  // namespace
}  // namespace tracefold::runtime
