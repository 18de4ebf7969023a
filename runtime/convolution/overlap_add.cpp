#include <tracefold/runtime/convolution/overlap_add.h>

#include <tracefold/runtime/matrix/batches.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::Point;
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

// Without dilation, the taps of a line meet neighbouring results, and are added as one run.
int64_t taps_of_run(const LayerShape& shape) { return shape.sweeps[2].dilation == 1 ? shape.sweeps[2].taps : 1; }

// As [image, pixel, channel], with the pixels or the channels side by side.
View as_matrices(Binder& binder, const View& x) {
  const View dense = as_dense(binder, x, x.usual_order());
  const int64_t pixels = x.numel() / x.sizes[0] / x.sizes[1];
  return transposed(dense.with_layout({x.sizes[0], x.sizes[1], pixels},
                                      {dense.strides[0], dense.strides[1], dense.strides.back()}));
}

// A group's columns are [tap][output].
const MatrixDriver& driver_for_terms(const PackedLayer& layer, int64_t panel_width) {
  const LayerShape& shape = layer.shape();
  const int64_t columns = volume_of(shape.taps()) * shape.outputs;
  const auto make = [&] {
    const kernels::MicroKernel& kernel = plain_float_kernel(panel_width);
    WeightLayout layout = WeightLayout::of(kernel, shape.groups * columns, shape.inputs * int64_t{sizeof(float)});
    layout.panels.bundle = columns;
    const at::Tensor weight = layer.weights().original(layer.weight()).flatten(2).unflatten(0, {shape.groups, -1});
    const PackedWeight packed =
        PackedWeight::of_columns(layout, weight.permute({0, 3, 2, 1}), layer.weights().slab());
    return std::pair(packed, MatrixDriver(kernel, {layout.panels, packed.panels.get(), shape.inputs}));
  };
  return layer.weights()
      .derived(layer.weight(), {Form::Kind::TermsByTap, {shape.groups, panel_width}}, make)
      .second;
}

class OverlapAdd {
 public:
  OverlapAdd(const Convolution& convolution, View in, bool has_planes)
      : convolution_(convolution),
        in_(std::move(in)),
        has_planes_(has_planes),
        reads_planes_(in_.strides[2] != 1 && columns() < std::min(shape().inputs, kFewColumns)),
        driver_(&driver_for_terms(convolution.layer, reads_planes_ ? 1 : kernels::panel_width())),
        whole_{.sizes = whole_sizes(convolution)},
        block_(reads_planes_ ? kPixelsOfPlanes
                             : std::clamp<int64_t>(kernels::kLevel2Floats / 2 / floats_of_pixel(),
                                                   kernels::kTileRows, driver_->block_rows())) {
    const auto& sweeps = shape().sweeps;
    for (int64_t tap = 0; tap < volume_of(shape().taps()); tap += taps_of_run(shape()))
      offsets_.push_back(
          place_of(tap, shape().taps(), {sweeps[0].dilation, sweeps[1].dilation, sweeps[2].dilation}));
  }

  int64_t scratch_floats() const {
    return (volume_of(whole_.sizes) * shape().outputs) + (block_ * floats_of_pixel());
  }

  void run(const Frame& frame, int64_t image, int64_t group, const kernels::Output& out, float* scratch) const {
    const int64_t outputs = shape().outputs;
    const Rows<float> sums{scratch, outputs};
    const int64_t floats = volume_of(whole_.sizes) * outputs;
    std::copy_n(out.bias + (group * outputs), outputs, scratch);
    for (int64_t done = outputs; done < floats; done *= 2)
      std::copy_n(scratch, std::min(done, floats - done), scratch + done);
    add_terms(matrix_of(frame, in_, image).from(0, group * shape().inputs * in_.strides[2]), group, sums,
              sums[volume_of(whole_.sizes)]);
    write_results(sums, image, group, out);
  }

 private:
  static constexpr int64_t kFewColumns = 32;
  static constexpr int64_t kPixelsOfPlanes = 512;

  // Its terms, and what is transposed on the way to them.
  int64_t floats_of_pixel() const { return columns() + (reads_planes_ ? columns() : shape().inputs); }

  // For an input with its channels first, either it or the terms are transposed.
  void find_terms(Rows<float> in, int64_t count, int64_t group, Rows<float> terms) const {
    const int64_t inputs = shape().inputs;
    const kernels::Range own{group * columns(), (group + 1) * columns()};
    if (reads_planes_) {
      const Rows<const float> weights{reinterpret_cast<const float*>(driver_->weight().panels), inputs};
      const Rows<float> by_column{terms[block_], count};
      kernels::multiply_unpacked(
          {weights.from(own.begin), {in.data, in_.strides[2]}, 1, by_column, columns(), inputs, count});
      return kernels::copy({by_column.data, 1}, count, terms, count, columns());
    }
    if (const Rows<float> by_pixel{terms[block_], inputs}; in_.strides[2] != 1 && inputs > 1)
      kernels::copy(std::exchange(in, by_pixel), in_.strides[2], by_pixel, count, inputs);
    kernels::RowTable table;
    driver_->multiply_part(kernels::rows_of(kernels::Cells::of(in), inputs, {0, count}, table), own,
                           {.out = kernels::Cells::of(terms)}, nullptr);
  }

  void add_terms(Rows<float> in, int64_t group, Rows<float> sums, float* scratch) const {
    const auto& sweeps = shape().sweeps;
    const Rows<float> terms{scratch, columns()};
    for (int64_t first = 0; first < in_.sizes[1]; first += block_) {
      const int64_t count = std::min(block_, in_.sizes[1] - first);
      find_terms(in.from(first), count, group, terms);
      for (int64_t i = 0; i < count; ++i)
        add(terms[i], sums.from(place_of(first + i, convolution_.in,
                                         {sweeps[0].stride, sweeps[1].stride, sweeps[2].stride})));
    }
  }

  // Those of the padding are left out.
  void write_results(Rows<float> sums, int64_t image, int64_t group, const kernels::Output& out) const {
    const auto& sweeps = shape().sweeps;
    const auto [depth, height, width] = convolution_.out;
    const int64_t outputs = shape().outputs;
    const int64_t plane = ((image * shape().groups) + group) * outputs;
    sums = sums.from(whole_.pixel_at(0, {sweeps[0].pad_begin, sweeps[1].pad_begin, sweeps[2].pad_begin}));
    for (int64_t line = 0; line < depth * height; ++line) {
      const Rows<float> pixels = sums.from(place_of(line, {depth, height, 1}, {1, 1, 1}));
      if (has_planes_) {
        kernels::copy({pixels.data, 1}, outputs, out.out.floats().from(plane, line * width), outputs, width);
      } else {
        kernels::finish(pixels, out.from(((image * depth * height) + line) * width, group * outputs), width,
                        outputs);
      }
    }
    if (has_planes_)
      kernels::finish(out.epilogue().from(plane), out.out.floats().from(plane), outputs, depth * height * width);
  }

  const LayerShape& shape() const { return convolution_.shape(); }
  int64_t columns() const { return volume_of(shape().taps()) * shape().outputs; }

  // Among the whole results, for a point of a grid whose points lie so far apart.
  int64_t place_of(int64_t number, const Point& grid, const Point& steps) const {
    return whole_.pixel_at(0, {number / grid[2] / grid[1] * steps[0], number / grid[2] % grid[1] * steps[1],
                               number % grid[2] * steps[2]});
  }

  void add(const float* terms, Rows<float> sums) const {
    const int64_t run = taps_of_run(shape()) * sums.stride;
    if (run == 1) {
      for (const int64_t offset : offsets_) sums.data[offset] += *terms++;
      return;
    }
    for (const int64_t offset : offsets_) {
#pragma omp simd
      for (int64_t i = 0; i < run; ++i) sums[offset][i] += terms[i];
      terms += run;
    }
  }

  Convolution convolution_;
  View in_;
  bool has_planes_;
  bool reads_planes_;
  const MatrixDriver* driver_;
  kernels::Volumes whole_;
  int64_t block_;
  std::vector<int64_t> offsets_;  // Of each run's first result, from the first tap's.
};

}  // namespace

double estimate_overlap_add_cycles(const Convolution& convolution) {
  constexpr double kCyclesOfGroup = 300;
  constexpr double kCyclesOfPixel = 20;
  constexpr double kCyclesToAdd = 0.7;  // For each term.
  const LayerShape& shape = convolution.shape();
  const double of_term = kCyclesToAdd + (real(shape.inputs) / 2 / real(kernels::lanes()));
  const double of_tap = (2 / real(taps_of_run(shape))) + (real(shape.outputs) * of_term);
  const double of_group =
      (real(volume_of(convolution.in)) * (kCyclesOfPixel + (real(volume_of(shape.taps())) * of_tap))) +
      (real(volume_of(whole_sizes(convolution)) * shape.outputs) / 2);
  return real(convolution.images * shape.groups) * (kCyclesOfGroup + of_group);
}

void add_overlap_add_step(Binder& binder, const Convolution& convolution, const View& x,
                          const Destination& destination, bool has_planes) {
  const OverlapAdd method(convolution, as_matrices(binder, x), has_planes);
  const Work work = convolution.work("transposed conv by overlap-add");
  const int64_t groups = convolution.shape().groups;
  const Tasks tasks(binder.threads_for(work.flops / static_cast<double>(kernels::lanes())),
                    {convolution.images * groups});
  const Matrix scratch = binder.allocate_scratch(tasks, method.scratch_floats());
  binder.add_step(work, tasks, [method, destination, scratch, groups](const Frame& frame, const Task& task) {
    for (int64_t number = task.rows.begin; number < task.rows.end; ++number)
      method.run(frame, number / groups, number % groups, destination.at(frame), frame.floats(scratch)[task.index]);
  });
}

}  // namespace tracefold::runtime
