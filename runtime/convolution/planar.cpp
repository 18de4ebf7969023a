// The results go in blocks. A block's input is copied into the cache with its padding, and sorted by the phases of
// the stride along a line, so that every term reads neighbouring pixels. A transposed convolution with strides of 1
// is a plain one with its taps reversed.
#include <tracefold/runtime/convolution/planar.h>

#include <tracefold/runtime/kernels/convolution/planar.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
using kernels::Point;
using kernels::Range;
using kernels::Rows;
using kernels::Sweep;
using kernels::volume_of;

bool has_plain_form(const LayerShape& shape) {
  return !shape.is_transposed || std::ranges::all_of(shape.sweeps, [](const Sweep& sweep) {
    return sweep.stride == 1 && sweep.pad_begin < sweep.reach();
  });
}

// Then the weights of a group multiply its planes where they lie.
bool has_no_window(const Convolution& convolution) { return convolution.shape().sweeps == std::array<Sweep, 3>(); }

// As [output][input][tap].
Rows<const float> planar_weights(const PackedLayer& layer) {
  const LayerShape& shape = layer.shape();
  const auto make = [&] {
    const at::Tensor weight = layer.weights().original(layer.weight()).flatten(2);
    return (shape.is_transposed ? weight.unflatten(0, {shape.groups, -1}).transpose(1, 2).flip(-1) : weight)
        .contiguous();
  };
  const Form form{Form::Kind::PlanarWeights, {shape.is_transposed ? shape.groups : 0}};
  return {layer.weights().derived(layer.weight(), form, make).const_data_ptr<float>(), shape.depth()};
}

// How the results of one group of one image are cut.
class Blocks {
 public:
  explicit Blocks(const Convolution& convolution)
      : shape_(convolution.shape()), in_(convolution.in), out_(convolution.out), sizes_(convolution.out) {
    if (shape_.is_transposed) {
      for (Sweep& sweep : shape_.sweeps) sweep.pad_begin = sweep.reach() - 1 - sweep.pad_begin;
    }
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      while (is_large() && may_halve(axis)) sizes_.at(axis) = ceil_div(sizes_.at(axis), 2);
      counts_.at(axis) = ceil_div(out_.at(axis), sizes_.at(axis));
    }
  }

  int64_t count() const { return volume_of(counts_); }
  int64_t scratch_floats() const { return (phases() > 1 ? 2 : 1) * (copied_floats() + kernels::lanes()); }

  double estimate_cycles() const {
    constexpr double kCyclesOfTerm = 6;     // For a tile.
    constexpr double kCyclesOfTile = 25;    // Apart from its terms.
    constexpr double kCyclesOfCall = 30;    // Of a kernel.
    constexpr double kCyclesOfLine = 4;     // To copy one, apart from its elements.
    constexpr double kCyclesToCopy = 0.25;  // An element. To sort it takes as many again.
    constexpr double kSlowdownBeyondCache = 2.5;
    int64_t tiles = 0;
    for (int64_t left = shape_.outputs; left > 0; left -= kernels::kPlanarTileOutputs) {
      tiles += ceil_div(
          vectors_of_slice(),
          kernels::planar_tile_vectors(static_cast<int>(std::min<int64_t>(left, kernels::kPlanarTileOutputs))));
    }
    const double of_slice =
        (2 * kCyclesOfCall) + (real(tiles) * (kCyclesOfTile + (kCyclesOfTerm * real(shape_.depth()))));
    const double of_line = kCyclesOfLine + (kCyclesToCopy * real(copied(2).taps) * (phases() > 1 ? 2 : 1));
    const double to_copy =
        real(shape_.inputs) * real(copied(0).taps) * (kCyclesOfCall + (real(copied(1).taps) * of_line));
    return real(count()) * ((real(sizes_[0]) * of_slice) +
                            (to_copy * (copied_size() > kernels::kLevel2Floats / 2 ? kSlowdownBeyondCache : 1)));
  }

  std::vector<int64_t> offsets_of_terms() const {
    const auto [depth, height, width] = shape_.taps();
    const auto& sweeps = shape_.sweeps;
    std::vector<int64_t> offsets;
    for (int64_t term = 0; term < shape_.depth(); ++term) {
      const int64_t line = term / width;
      const int64_t place = copy().pixel_at(
          line / height / depth, {line / height % depth * sweeps[0].dilation, line % height * sweeps[1].dilation,
                                  term % width * sweeps[2].dilation});
      offsets.push_back((place % phases() * copied_floats() / phases()) + (place / phases()));
    }
    return offsets;
  }

  // `planes` and `out` are those of the group.
  void run(int64_t number, const float* planes, const kernels::PlanarFilter& filter, const kernels::Output& out,
           float* scratch) const {
    const auto [depth, height, width] = counts_;
    const Point first{number / width / height * sizes_[0], number / width % height * sizes_[1],
                      number % width * sizes_[2]};
    const float* in = lay_out(planes, first, scratch);
    const auto [slices, lines, pixels] = sizes_from(first);
    const int64_t line_step = step(1) * copied(2).taps / phases();
    const int64_t slice_step = step(0) * copied(1).taps * copied(2).taps / phases();
    for (int64_t z = 0; z < slices; ++z) {
      const kernels::Output here =
          out.from(0, kernels::Volumes{.sizes = out_}.pixel_at(0, {first[0] + z, first[1], first[2]}));
      const Rows<float> results = here.out.floats();
      kernels::convolve_lines(
          filter, {{in + (z * slice_step), line_step}, {results.data, out_[2]}, results.stride, lines, pixels});
      kernels::finish(here.epilogue(), results, shape_.outputs, lines * pixels);
    }
  }

 private:
  int64_t phases() const { return shape_.sweeps[2].stride; }
  int64_t vectors_of_slice() const { return sizes_[1] * ceil_div(sizes_[2], kernels::lanes()); }
  Point sizes_from(const Point& first) const {
    return {std::min(sizes_[0], out_[0] - first[0]), std::min(sizes_[1], out_[1] - first[1]),
            std::min(sizes_[2], out_[2] - first[2])};
  }

  // What is copied for a block along an axis, as the taps of its first result. Lines that a stride passes over are
  // left out.
  Sweep copied(size_t axis) const {
    const Sweep& sweep = shape_.sweeps.at(axis);
    const int64_t span = ((sizes_.at(axis) - 1) * sweep.stride) + sweep.reach();
    if (axis == 2) return {kernels::round_up(span, phases()), sweep.stride, 1, sweep.pad_begin};
    if (sweep.taps > 1) return {span, sweep.stride, 1, sweep.pad_begin};
    return {sizes_.at(axis), sweep.stride, sweep.stride, sweep.pad_begin};
  }
  // In that copy, from one result's input to the next's.
  int64_t step(size_t axis) const { return shape_.sweeps.at(axis).taps > 1 ? shape_.sweeps.at(axis).stride : 1; }
  kernels::Volumes copy() const { return {.sizes = {copied(0).taps, copied(1).taps, copied(2).taps}}; }
  int64_t copied_floats() const { return shape_.inputs * volume_of(copy().sizes); }
  // The same, where it may be too large for an integer.
  double copied_size() const {
    return real(shape_.inputs) * real(copied(0).taps) * real(copied(1).taps) * real(copied(2).taps);
  }

  bool is_large() const {
    constexpr double kMostProducts = 4 << 20;  // So that threads can share the blocks.
    return copied_size() > kernels::kLevel2Floats / 8 ||
           real(volume_of(sizes_)) * real(shape_.outputs * shape_.depth()) > kMostProducts;
  }

  // Blocks must not overlap much in their inputs, nor leave their tiles empty. Their lines of results follow each
  // other without gaps.
  bool may_halve(size_t axis) const {
    constexpr int64_t kLeastVectors = 16;
    const Sweep& sweep = shape_.sweeps.at(axis);
    return sizes_.at(axis) > 1 && sizes_.at(axis) * sweep.stride >= 4 * (sweep.reach() - sweep.stride) &&
           (axis == 0 || vectors_of_slice() >= 2 * kLeastVectors) && (axis < 2 || sizes_[1] == 1);
  }

  // As [phase, input, depth, height, pixel].
  const float* lay_out(const float* planes, const Point& first, float* scratch) const {
    const kernels::Volumes from{.sizes = in_};
    const kernels::Volumes to = copy();
    const int64_t floats = copied_floats();
    Point source{};
    Point target{};
    Point inside{};
    for (size_t axis = 0; axis < first.size(); ++axis) {
      const Sweep sweep = copied(axis);
      const Range taps = sweep.taps_inside(first.at(axis), in_.at(axis));
      source.at(axis) = sweep.first(first.at(axis)) + (taps.begin * sweep.dilation);
      std::tie(target.at(axis), inside.at(axis)) = std::pair(taps.begin, taps.size());
    }
    std::fill(scratch + (inside == to.sizes ? floats : 0), scratch + floats + kernels::lanes(), 0.0F);
    const int64_t slice_step = copied(0).dilation * in_[1] * in_[2];
    const int64_t line_step = copied(1).dilation * in_[2];
    for (int64_t input = 0; input < shape_.inputs && volume_of(inside) > 0; ++input) {
      for (int64_t z = 0; z < inside[0]; ++z) {
        kernels::copy({planes + from.pixel_at(input, source) + (z * slice_step), line_step}, 1,
                      {scratch + to.pixel_at(input, {target[0] + z, target[1], target[2]}), to.sizes[2]}, inside[1],
                      inside[2]);
      }
    }
    if (phases() == 1) return scratch;
    float* sorted = scratch + floats + kernels::lanes();
    kernels::copy({scratch, 1}, phases(), {sorted, floats / phases()}, phases(), floats / phases());
    std::fill_n(sorted + floats, kernels::lanes(), 0.0F);
    return sorted;
  }

  LayerShape shape_;  // Not transposed.
  Point in_;
  Point out_;
  Point sizes_;
  Point counts_{};
};

// Each group of each image has so many `parts`, of which `run` computes one.
void add_step_in_parts(Binder& binder, const Convolution& convolution, const View& x,
                       const Destination& destination, int64_t parts, int64_t scratch_floats, auto run) {
  const LayerShape& shape = convolution.shape();
  const View in = as_dense(binder, x, row_major(x.rank()));
  const Work work = convolution.work("planar conv");
  const Tasks tasks(binder.threads_for(work.flops / real(kernels::lanes())),
                    {convolution.images * shape.groups * parts});
  const Matrix scratch = binder.allocate_scratch(tasks, scratch_floats);
  binder.add_step(work, tasks,
                  [=, run = std::move(run), weights = planar_weights(convolution.layer),
                   group_floats = shape.inputs * volume_of(convolution.in)](const Frame& frame, const Task& task) {
                    kernels::Output out = destination.at(frame);
                    const float* bias = std::exchange(out.bias, nullptr);
                    const auto* planes = static_cast<const float*>(frame.start(in));
                    float* own = frame.floats(scratch)[task.index];
                    for_each_matrix(task.rows, parts, [&](int64_t number, Range some) {
                      const int64_t first = number % shape.groups * shape.outputs;
                      for (int64_t part = some.begin; part < some.end; ++part)
                        run(part, planes + (number * group_floats),
                            kernels::PlanarFilter{{}, weights.from(first), bias + first, shape.outputs},
                            out.from(number * shape.outputs), own);
                    });
                  });
}

void add_products_step(Binder& binder, const Convolution& convolution, const View& x,
                       const Destination& destination) {
  constexpr int64_t kPixelsOfPart = 512;
  const int64_t pixels = volume_of(convolution.out);
  add_step_in_parts(binder, convolution, x, destination, ceil_div(pixels, kPixelsOfPart), 0,
                    [=](int64_t part, const float* planes, const kernels::PlanarFilter& filter,
                        const kernels::Output& out, float* /*scratch*/) {
                      const int64_t first = part * kPixelsOfPart;
                      const int64_t count = std::min(kPixelsOfPart, pixels - first);
                      const kernels::Output here = out.from(0, first);
                      kernels::multiply_unpacked({filter.weights,
                                                  {planes + first, pixels},
                                                  1,
                                                  here.out.floats(),
                                                  filter.outputs,
                                                  filter.weights.stride,
                                                  count,
                                                  filter.bias});
                      kernels::finish(here.epilogue(), here.out.floats(), filter.outputs, count);
                    });
}

double estimate_products_cycles(const Convolution& convolution) {
  constexpr double kCyclesOfCall = 80;
  constexpr double kCyclesOfTerm = 0.65;  // For a vector.
  const LayerShape& shape = convolution.shape();
  // A last vector is a tile of its own.
  const int64_t vectors = (volume_of(convolution.out) / kernels::lanes()) + 2;
  return kCyclesOfCall + (real(vectors) * real(shape.outputs) * (1 + (kCyclesOfTerm * real(shape.inputs))));
}

}  // namespace

double estimate_planar_cycles(const Convolution& convolution) {
  if (!has_plain_form(convolution.shape())) return kInfinity;
  return real(convolution.images * convolution.shape().groups) * (has_no_window(convolution)
                                                                      ? estimate_products_cycles(convolution)
                                                                      : Blocks(convolution).estimate_cycles());
}

void add_planar_step(Binder& binder, const Convolution& convolution, const View& x,
                     const Destination& destination) {
  if (has_no_window(convolution)) return add_products_step(binder, convolution, x, destination);
  const Blocks blocks(convolution);
  add_step_in_parts(
      binder, convolution, x, destination, blocks.count(), blocks.scratch_floats(),
      [blocks, offsets = blocks.offsets_of_terms()](int64_t part, const float* planes, kernels::PlanarFilter filter,
                                                    const kernels::Output& out, float* scratch) {
        filter.offsets = offsets;
        blocks.run(part, planes, filter, out, scratch);
      });
}

}  // namespace tracefold::runtime
