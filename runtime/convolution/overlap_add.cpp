#include <tracefold/runtime/convolution/overlap_add.h>

#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::Point;
using kernels::Range;
using kernels::Rows;
using kernels::volume_of;

// All results that some tap meets, before the padding is cut off.
Point whole_sizes(const Convolution& convolution) {
  Point sizes{};
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const kernels::Sweep& sweep = convolution.shape().sweeps.at(axis);
    sizes.at(axis) = std::max(((convolution.in.at(axis) - 1) * sweep.stride) + sweep.reach(),
                              sweep.pad_begin + convolution.out.at(axis));
  }
  return sizes;
}

// Both costs are for one image and one group, in cycles of two vector multiply-adds.
bool is_far_faster(const Convolution& convolution) {
  constexpr double kLeastGain = 2;  // Its tasks are whole images and groups, so it may have fewer.
  constexpr double kLeastCycles = 1e5;
  const LayerShape& shape = convolution.shape();
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double lanes = real(kernels::lanes());
  const double taps = real(volume_of(shape.taps()));
  const double terms = real(volume_of(convolution.in)) * taps;
  const double results = real(volume_of(convolution.out));
  const double phases = real(shape.sweeps[0].stride * shape.sweeps[1].stride * shape.sweeps[2].stride);
  const double of_term =
      real(shape.inputs * std::max<int64_t>(kernels::ceil_div(shape.outputs, kernels::lanes()), 2)) / 2;
  const double direct =
      ((terms * of_term) + (results * (8 + (2 * taps / phases)))) / real(shape.groups_of_vector());
  const double own = (terms * (2 + (real(shape.outputs) * (0.5 + (real(shape.inputs) / 2 / lanes))))) +
                     (real(volume_of(whole_sizes(convolution))) * (8 + (real(shape.outputs) / lanes)));
  return kLeastGain * own < direct && direct * real(convolution.images * shape.groups) > kLeastCycles;
}

// A group's columns are [tap][output].
const MatrixDriver& driver_for_terms(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  const int64_t columns = volume_of(shape.taps()) * shape.outputs;
  const auto make = [&] {
    const kernels::MicroKernel& kernel = plain_float_kernel();
    WeightLayout layout = WeightLayout::of(kernel, shape.groups * columns, shape.inputs * int64_t{sizeof(float)});
    layout.panels.bundle = columns;
    const at::Tensor weight = layer.weights().original(layer.weight()).flatten(2).unflatten(0, {shape.groups, -1});
    const PackedWeight packed =
        PackedWeight::of_columns(layout, weight.permute({0, 3, 2, 1}), layer.weights().slab());
    return std::pair(packed, MatrixDriver(kernel, {layout.panels, packed.panels.get(), shape.inputs}));
  };
  return layer.weights().derived(layer.weight(), {Form::Kind::TermsByTap, {shape.groups}}, make).second;
}

class OverlapAdd {
 public:
  OverlapAdd(const Convolution& convolution, Matrix in)
      : convolution_(convolution),
        in_(std::move(in)),
        driver_(&driver_for_terms(convolution.layer)),
        whole_{.sizes = whole_sizes(convolution)},
        block_(std::clamp<int64_t>(kernels::kLevel2Floats / 2 / columns(), kernels::kTileRows,
                                   driver_->block_rows())) {
    const auto& sweeps = shape().sweeps;
    for (int64_t tap = 0; tap < volume_of(shape().taps()); ++tap)
      offsets_.push_back(
          place_of(tap, shape().taps(), {sweeps[0].dilation, sweeps[1].dilation, sweeps[2].dilation}));
  }

  int64_t scratch_floats() const { return (volume_of(whole_.sizes) * shape().outputs) + (block_ * columns()); }

  void run(const Frame& frame, int64_t image, int64_t group, const kernels::Output& out, float* scratch) const {
    const int64_t outputs = shape().outputs;
    const Rows<float> sums{scratch, outputs};
    const Rows<float> terms{sums[volume_of(whole_.sizes)], columns()};
    for (int64_t pixel = 0; pixel < volume_of(whole_.sizes); ++pixel) {
      for (int64_t i = 0; i < outputs; ++i) sums[pixel][i] = out.bias[(group * outputs) + i];
    }
    const int64_t pixels = volume_of(convolution_.in);
    const kernels::Cells in = frame.cells(in_).from(image * pixels, group * shape().inputs);
    const auto& sweeps = shape().sweeps;
    kernels::RowTable table;
    for (int64_t first = 0; first < pixels; first += block_) {
      const Range block{first, std::min(first + block_, pixels)};
      driver_->multiply_part(kernels::rows_of(in, shape().inputs, block, table),
                             {group * columns(), (group + 1) * columns()}, {.out = kernels::Cells::of(terms)},
                             nullptr);
      for (int64_t pixel = block.begin; pixel < block.end; ++pixel)
        add(terms[pixel - first],
            sums.from(place_of(pixel, convolution_.in, {sweeps[0].stride, sweeps[1].stride, sweeps[2].stride})));
    }

    const auto [depth, height, width] = convolution_.out;
    const Rows<float> inside =
        sums.from(whole_.pixel_at(0, {sweeps[0].pad_begin, sweeps[1].pad_begin, sweeps[2].pad_begin}));
    for (int64_t line = 0; line < depth * height; ++line)
      kernels::finish(inside.from(place_of(line, {depth, height, 1}, {1, 1, 1})),
                      out.from(((image * depth * height) + line) * width, group * outputs), width, outputs);
  }

 private:
  const LayerShape& shape() const { return convolution_.shape(); }
  int64_t columns() const { return driver_->weight().layout.bundle; }

  // Among the whole results, for a point of a grid whose points lie so far apart.
  int64_t place_of(int64_t number, const Point& grid, const Point& steps) const {
    return whole_.pixel_at(0, {number / grid[2] / grid[1] * steps[0], number / grid[2] % grid[1] * steps[1],
                               number % grid[2] * steps[2]});
  }

  void add(const float* terms, Rows<float> sums) const {
    for (const int64_t offset : offsets_) {
#pragma omp simd
      for (int64_t i = 0; i < sums.stride; ++i) sums[offset][i] += terms[i];
      terms += sums.stride;
    }
  }

  Convolution convolution_;
  Matrix in_;
  const MatrixDriver* driver_;
  kernels::Volumes whole_;
  int64_t block_;
  std::vector<int64_t> offsets_;  // Of each tap's result, from the first's.
};

}  // namespace

bool add_overlap_add_step(Binder& binder, const Convolution& convolution, const View& x,
                          const Destination& destination) {
  if (!convolution.shape().is_transposed || !is_far_faster(convolution)) return false;
  const OverlapAdd method(convolution, as_pixels(binder, x));
  const Work work = convolution.work("transposed conv by overlap-add");
  const int64_t groups = convolution.shape().groups;
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {convolution.images * groups});
  const Matrix scratch = binder.allocate_scratch(tasks, method.scratch_floats());
  binder.add_step(work, tasks, [method, destination, scratch, groups](const Frame& frame, const Task& task) {
    for (int64_t number = task.rows.begin; number < task.rows.end; ++number)
      method.run(frame, number / groups, number % groups, destination.at(frame), frame.floats(scratch)[task.index]);
  });
  return true;
}

}  // namespace tracefold::runtime
