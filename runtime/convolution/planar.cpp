// The input is copied with its padding, and with each line sorted by the phases of the stride, so that every term
// reads neighbouring pixels. A transposed convolution with strides of 1 is a plain one with its taps reversed.
#include <tracefold/runtime/convolution/planar.h>

#include <tracefold/runtime/kernels/convolution/planar.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Point;
using kernels::Sweep;
using kernels::volume_of;

using Sweeps = std::array<Sweep, 3>;

constexpr int64_t kPixelsOfPiece = 512;

bool has_plain_form(const LayerShape& shape) {
  return !shape.is_transposed || std::ranges::all_of(shape.sweeps, [](const Sweep& sweep) {
    return sweep.stride == 1 && sweep.pad_begin < sweep.reach();
  });
}

// With as much padding at the end as the results need.
Sweeps plain_sweeps(const Convolution& convolution) {
  Sweeps sweeps = convolution.shape().sweeps;
  for (size_t axis = 0; axis < sweeps.size(); ++axis) {
    Sweep& sweep = sweeps.at(axis);
    if (convolution.shape().is_transposed) sweep.pad_begin = sweep.reach() - 1 - sweep.pad_begin;
    sweep.pad_end =
        std::max<int64_t>(sweep.first(convolution.out.at(axis) - 1) + sweep.reach() - convolution.in.at(axis), 0);
  }
  return sweeps;
}

Point padded_sizes(const Convolution& convolution, const Sweeps& sweeps) {
  Point sizes{};
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    sizes.at(axis) = sweeps.at(axis).pad_begin + convolution.in.at(axis) + sweeps.at(axis).pad_end;
  sizes[2] = kernels::round_up(sizes[2], sweeps[2].stride);
  return sizes;
}

// The pixels of one line. Without a window or strides, a whole plane is one.
int64_t line_of(const Convolution& convolution, const Sweeps& sweeps) {
  return sweeps == Sweeps() ? volume_of(convolution.out) : convolution.out[2];
}

// As [image, channel, depth, height, phase, pixel], in one pass.
View lay_out(Binder& binder, const Convolution& convolution, const Sweeps& sweeps, const View& x) {
  const Dims swap{0, 1, 2, 3, 5, 4};
  const auto [depth, height, width] = padded_sizes(convolution, sweeps);
  const int64_t stride = sweeps[2].stride;
  const int64_t pad = sweeps[2].pad_begin;
  View volumes = x;
  while (volumes.rank() < 5) volumes = volumes.with_axis(2);
  if (Point{depth, height, width} == convolution.in)
    return as_dense(binder, volumes.unflattened(4, stride).permuted(swap), row_major(6));

  View sorted = binder.allocate({x.sizes[0], x.sizes[1], depth, height, stride, width / stride}, row_major(6));
  const View by_strides = sorted.permuted(swap);
  // Where the padding meets a line, a stride may hold some of both.
  const int64_t head = kernels::round_up(pad, stride) - pad;
  const int64_t tail = (convolution.in[2] - head) % stride;
  add_padded_copy(binder, volumes.narrowed(4, head, convolution.in[2] - head - tail).unflattened(4, stride),
                  {0, 0, sweeps[0].pad_begin, sweeps[1].pad_begin, (pad + head) / stride, 0}, 0, by_strides);
  const View lines = by_strides.narrowed(2, sweeps[0].pad_begin, convolution.in[0])
                         .narrowed(3, sweeps[1].pad_begin, convolution.in[1]);
  for (const auto& [first, count] : {std::pair(int64_t{0}, head), {convolution.in[2] - tail, tail}}) {
    add_copy(
        binder, volumes.narrowed(4, first, count),
        lines.narrowed(4, (pad + first) / stride, 1).without_axis(4).narrowed(4, (pad + first) % stride, count));
  }
  return sorted;
}

std::vector<int64_t> offsets_of_terms(const LayerShape& shape, const Sweeps& sweeps, const Dims& strides) {
  const auto [depth, height, width] = shape.taps();
  std::vector<int64_t> offsets;
  for (int64_t term = 0; term < shape.depth(); ++term) {
    const int64_t x = term % width * sweeps[2].dilation;
    offsets.push_back((term / width / height / depth * strides[1]) +
                      (term / width / height % depth * sweeps[0].dilation * strides[2]) +
                      (term / width % height * sweeps[1].dilation * strides[3]) +
                      (x % sweeps[2].stride * strides[4]) + (x / sweeps[2].stride));
  }
  return offsets;
}

// As [output][input][tap].
const float* planar_weights(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  const auto make = [&] {
    const at::Tensor weight = layer.weights().original(layer.weight()).flatten(2);
    return (shape.is_transposed ? weight.unflatten(0, {shape.groups, -1}).transpose(1, 2).flip(-1) : weight)
        .contiguous();
  };
  return layer.weights()
      .derived(layer.weight(), {Form::Kind::PlanarWeights, {shape.is_transposed ? shape.groups : 0}}, make)
      .const_data_ptr<float>();
}

// The core's own prefetching follows only a few planes at a time.
void convolve_by_planes(const float* in, const kernels::PlanarFilter& filter, int64_t taps,
                        kernels::Rows<float> out, int64_t count) {
  constexpr int64_t kMostPlanes = 8;
  const int64_t terms = std::ssize(filter.offsets);
  for (int64_t first = 0; first < terms; first += kMostPlanes * taps) {
    kernels::convolve_line(in,
                           {filter.offsets.subspan(first, std::min(kMostPlanes * taps, terms - first)),
                            filter.weights.from(0, first), first == 0 ? filter.bias : nullptr, filter.outputs},
                           out, count);
  }
}

}  // namespace

double estimate_planar_cycles(const Convolution& convolution) {
  constexpr double kCyclesOfSteps = 2e4;  // Those that it adds.
  constexpr double kCyclesToCopy = 0.4;   // For each element. To sort them by phases takes twice that.
  constexpr double kCyclesOfLine = 40;    // To compute one, and for each copy of one.
  const LayerShape& shape = convolution.shape();
  if (!has_plain_form(shape) || convolution.in[2] < 2 * shape.sweeps[2].stride) return kInfinity;
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const Sweeps sweeps = plain_sweeps(convolution);
  const int64_t line = line_of(convolution, sweeps);
  const int64_t planes = convolution.images * shape.groups;
  // Fewer than 8 sums wait for each other.
  const int64_t vectors = ceil_div(line, kernels::lanes());
  const int64_t steps_of_term =
      std::max(vectors * shape.outputs, 8 * ceil_div(vectors, 4) * ceil_div(shape.outputs, 3));
  const Point padded = padded_sizes(convolution, sweeps);
  const int64_t copies = sweeps[2].stride > 1 ? 2 : static_cast<int64_t>(padded != convolution.in);
  return kCyclesOfSteps +
         (real(planes * volume_of(convolution.out) / line) *
          (kCyclesOfLine + (real(steps_of_term * shape.depth()) / 2))) +
         (real(copies * planes * shape.inputs * padded[0] * padded[1]) *
          (kCyclesOfLine + (kCyclesToCopy * real(padded[2]))));
}

void add_planar_step(Binder& binder, const Convolution& convolution, const View& x,
                     const Destination& destination) {
  const LayerShape& shape = convolution.shape();
  const Sweeps sweeps = plain_sweeps(convolution);
  const View in = lay_out(binder, convolution, sweeps, x);
  const int64_t plane = volume_of(convolution.out);
  const int64_t line = line_of(convolution, sweeps);
  const int64_t pieces = ceil_div(line, kPixelsOfPiece);
  const int64_t pieces_of_plane = plane / line * pieces;
  const Work work = convolution.work("planar conv");
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {convolution.images * shape.groups * pieces_of_plane});
  binder.add_step(
      work, tasks,
      [=, offsets = offsets_of_terms(shape, sweeps, in.strides), weights = planar_weights(convolution.layer),
       height = convolution.out[1]](const Frame& frame, const Task& task) {
        const kernels::Output all = destination.at(frame);
        for_each_matrix(task.rows, pieces_of_plane, [&](int64_t number, kernels::Range some) {
          const int64_t first_output = number % shape.groups * shape.outputs;
          const kernels::PlanarFilter filter{offsets,
                                             {weights + (first_output * shape.depth()), shape.depth()},
                                             all.bias + first_output,
                                             shape.outputs};
          const float* planes =
              static_cast<const float*>(frame.start(in)) + (number * shape.inputs * in.strides[1]);
          for (int64_t piece = some.begin; piece < some.end; ++piece) {
            const int64_t row = piece / pieces;
            const int64_t first = piece % pieces * kPixelsOfPiece;
            const int64_t count = std::min(kPixelsOfPiece, line - first);
            const int64_t pixel = (row * line) + first;
            const kernels::Rows<float> out = all.out.floats().from(number * shape.outputs, pixel);
            convolve_by_planes(planes + (row / height * sweeps[0].stride * in.strides[2]) +
                                   (row % height * sweeps[1].stride * in.strides[3]) + first,
                               filter, volume_of(shape.taps()), out, count);
            kernels::finish(all.epilogue().from(number * shape.outputs, pixel), out, shape.outputs, count);
          }
        });
      });
}

}  // namespace tracefold::runtime
