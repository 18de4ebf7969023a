#include <tracefold/runtime/convolution/direct.h>

#include <tracefold/runtime/kernels/matrix/sparse_gemm.h>
#include <tracefold/runtime/matrix/product.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Point;
using kernels::Range;
using kernels::volume_of;

// Of `count` places that start at `first`, how many lie in an axis of this size.
int64_t count_inside(int64_t first, int64_t stride, int64_t count, int64_t size) {
  const auto before = [&](int64_t place) {
    return std::min(count, ceil_div(std::max<int64_t>(place - first, 0), stride));
  };
  return before(size) - before(0);
}

void for_points(const Point& sizes, const auto& visit) {
  for (int64_t i = 0; i < volume_of(sizes); ++i)
    visit(Point{i / sizes[2] / sizes[1], i / sizes[2] % sizes[1], i % sizes[2]});
}

}  // namespace

double Direct::count_products(const Convolution& convolution) {
  const auto& [layer, images, in, out] = convolution;
  const bool is_transposed = layer->attrs().transposed;
  auto count = static_cast<double>(images * layer->attrs().groups * layer->inputs() * layer->outputs());
  for (size_t axis = 0; axis < in.size(); ++axis) {
    const kernels::Sweep& sweep = layer->sweep(axis);
    int64_t pairs = 0;
    for (int64_t tap = 0; tap < sweep.taps; ++tap) {
      pairs += count_inside(sweep.first(0) + (tap * sweep.dilation), sweep.stride,
                            (is_transposed ? in : out).at(axis), (is_transposed ? out : in).at(axis));
    }
    count *= static_cast<double>(pairs);
  }
  return count;
}

Direct::Direct(const Binder& binder, const Convolution& convolution, bool joins_taps)
    : convolution_(convolution),
      joined_(joins_taps ? convolution.layer->sweep(2).taps : 1),
      bias_(convolution.layer->bias()),
      panels_(convolution.layer->panels()),
      zeros_(zeros_for(convolution.layer->expr(), convolution.layer->weights())),
      may_skip_zeros_(convolution.layer->weights().is_finite(convolution.layer->expr())),
      driver_(kFloatKernel, panels_, convolution.layer->panel_rows(), columns()) {
  const DenseLayer& layer = *convolution.layer;
  for (size_t axis = 0; axis < strides_.size(); ++axis)
    (layer.attrs().transposed ? steps_ : strides_).at(axis) = layer.sweep(axis).stride;
  for_points(steps_, [&](const Point& first) { add_phase(first); });

  const int64_t rows = convolution.images * volume_of(phases_.front().counts);
  tasks_ = layer.attrs().groups == 1 ? driver_.split_in_pieces(binder, rows)
                                     : Tasks(driver_.split(binder, rows).count(), {rows},
                                             {columns(), layer.columns_of_bundle()}, kCostOfLoad);
}

void Direct::add_phase(const Point& first) {
  const DenseLayer& layer = *convolution_.layer;
  Phase phase{first};
  for (size_t axis = 0; axis < first.size(); ++axis)
    phase.counts.at(axis) = ceil_div(convolution_.out.at(axis) - first.at(axis), steps_.at(axis));
  if (volume_of(phase.counts) == 0) return;

  Point taps = layer.taps();
  taps[2] /= joined_;
  for_points(taps, [&](const Point& tap) {
    Point shift{};
    for (size_t axis = 0; axis < (joined_ > 1 ? 2U : 3U); ++axis) {
      const int64_t reach = layer.sweep(axis).first(0) + (tap.at(axis) * layer.sweep(axis).dilation);
      const int64_t distance = layer.attrs().transposed ? first.at(axis) - reach : reach;
      shift.at(axis) = distance / steps_.at(axis);
      if (distance % steps_.at(axis) != 0 ||
          count_inside(shift.at(axis), strides_.at(axis), phase.counts.at(axis), convolution_.in.at(axis)) == 0)
        return;
    }
    phase.taps.push_back({shift, layer.row_of(tap)});
  });
  // A tap beyond the input leaves the bias.
  if (phase.taps.empty()) phase.taps.push_back({{convolution_.in[0], 0, 0}, 0});
  phases_.push_back(std::move(phase));
}

void Direct::run(const Task& task, const Convolution::Operands& operands, float* scratch) const {
  const DenseLayer& layer = *convolution_.layer;
  const Range columns = task.columns;
  const Range groups{columns.begin / layer.outputs(), ceil_div(columns.end, layer.outputs())};
  const int64_t bundle = layer.columns_of_bundle();
  const int64_t first =
      (columns.begin / bundle * kernels::round_up(bundle, kernels::lanes())) + (columns.begin % bundle);
  const float* panels = panels_ + (first * layer.panel_rows());
  const kernels::Volumes in{operands.in.from(0, groups.begin * layer.inputs()), convolution_.in,
                            joined_ * layer.inputs()};
  driver_.run(task.rows, {}, [&](Range block, const void* /*panels*/) {
    for (const Phase& phase : phases_) {
      const Range rows{block.begin, std::min(block.end, convolution_.images * volume_of(phase.counts))};
      const auto multiply = [&](const kernels::Epilogue& epilogue, kernels::Rows<float> out) {
        const kernels::Neighbourhoods a{in, phase.counts, strides_, phase.taps, layer.panel_rows(), groups.size()};
        if (!layer.has_narrow_groups()) {
          kernels::choose_gemm<kernels::Neighbourhoods>(may_skip_zeros_)(
              a, rows, panels, columns.size() / groups.size(), bias_ + first, epilogue, out);
        } else {
          kernels::convolve_bundles(
              a, rows, {layer.groups_of_bundle(), layer.outputs(), panels, bias_ + first, zeros_}, epilogue, out);
        }
      };
      if (is_scattered()) {
        multiply({}, {scratch, columns.size()});
        scatter(phase, rows, columns, {scratch, columns.size()}, operands);
      } else {
        multiply(operands.epilogue.from(rows.begin, columns.begin), operands.out.from(rows.begin, columns.begin));
      }
    }
  });
}

// A line of results at a time.
void Direct::scatter(const Phase& phase, Range rows, Range columns, kernels::Rows<const float> results,
                     const Convolution::Operands& operands) const {
  const auto [depth, height, width] = phase.counts;
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t line = row / width;
    Point place{line / height % depth, line % height, row % width};
    const int64_t count = std::min(rows.end - row, width - place[2]);
    for (size_t axis = 0; axis < place.size(); ++axis)
      place.at(axis) = phase.first.at(axis) + (place.at(axis) * steps_.at(axis));
    const int64_t pixel = kernels::Volumes{.sizes = convolution_.out}.pixel_at(line / height / depth, place);
    const kernels::Rows<float> out{operands.out[pixel] + columns.begin, operands.out.stride * steps_[2]};
    kernels::Epilogue epilogue = operands.epilogue.from(pixel, columns.begin);
    epilogue.addend.stride *= steps_[2];
    kernels::copy(results.from(row - rows.begin), 1, out, count, columns.size());
    kernels::finish(epilogue, out, count, columns.size());
    row += count;
  }
}

}  // namespace tracefold::runtime
