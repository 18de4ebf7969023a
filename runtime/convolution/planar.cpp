// The results go in blocks. A block's input is copied into the cache with its padding, and sorted by the phases of
// the strides, so that every term reads neighbouring pixels. A transposed convolution with strides of 1 is a plain
// one with its taps reversed.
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
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      Sweep& sweep = shape_.sweeps.at(axis);
      if (shape_.is_transposed) sweep.pad_begin = sweep.reach() - 1 - sweep.pad_begin;
      overlaps_.at(axis) = (sweep.reach() - 1) / sweep.stride;
      phases_.at(axis) = axis == 2 ? sweep.stride : std::min(sweep.stride, sweep.reach());
    }
    for (size_t axis = 0; axis < sizes_.size(); ++axis) {
      while (is_large() && may_halve(axis)) sizes_.at(axis) = ceil_div(sizes_.at(axis), 2);
      counts_.at(axis) = ceil_div(out_.at(axis), sizes_.at(axis));
    }
  }

  int64_t count() const { return volume_of(counts_); }
  int64_t scratch_floats() const { return (phases_[2] > 1 ? 2 : 1) * (copied_floats() + kernels::lanes()); }

  double estimate_cycles() const {
    constexpr double kCyclesOfTerm = 6;     // For a tile.
    constexpr double kCyclesOfTile = 25;    // Apart from its terms.
    constexpr double kCyclesOfCall = 30;    // Of a kernel.
    constexpr double kCyclesOfLine = 8;     // To copy one, apart from its elements.
    constexpr double kCyclesToCopy = 0.25;  // An element. To sort it takes as many again.
    int64_t tiles = 0;
    for (int64_t left = shape_.outputs; left > 0; left -= kernels::kPlanarTileOutputs) {
      const auto outputs = static_cast<int>(std::min<int64_t>(left, kernels::kPlanarTileOutputs));
      tiles += ceil_div(vectors_of_slice(), kernels::planar_tile_vectors(outputs));
    }
    const double of_slice =
        (2 * kCyclesOfCall) + (real(tiles) * (kCyclesOfTile + (kCyclesOfTerm * real(shape_.depth()))));
    const double of_element =
        (kCyclesToCopy * (phases_[2] > 1 ? 2 : 1)) + (kCyclesOfLine / real(extent(2) * phases_[2]));
    const double doublings_beyond_cache = std::max(std::log2(2 * copied_size() / kernels::kLevel2Floats), 0.0);
    return real(count()) *
           ((real(sizes_[0]) * of_slice) + (copied_size() * of_element * (1 + doublings_beyond_cache)));
  }

  // In a block's input, which is [phase along a line, input, the other two phases, depth, height, width].
  std::vector<int64_t> offsets_of_terms() const {
    const auto [depth, height, width] = shape_.taps();
    const kernels::Volumes sorted{.sizes = {extent(0), extent(1), extent(2)}};
    std::vector<int64_t> offsets;
    for (int64_t term = 0; term < shape_.depth(); ++term) {
      Point place{term / width / height % depth, term / width % height, term % width};
      Point phase{};
      for (size_t axis = 0; axis < place.size(); ++axis) {
        const Sweep& sweep = shape_.sweeps.at(axis);
        const int64_t distance = place.at(axis) * sweep.dilation;
        std::tie(place.at(axis), phase.at(axis)) = std::pair(distance / sweep.stride, distance % sweep.stride);
      }
      const int64_t input = term / width / height / depth;
      offsets.push_back(sorted.pixel_at(volume_for((phase[2] * shape_.inputs) + input, phase), place));
    }
    return offsets;
  }

  // `planes` and `out` are those of the group.
  void run(int64_t number, const float* planes, const kernels::PlanarFilter& filter, const kernels::Output& out,
           float* scratch) const {
    const Point first{number / counts_[2] / counts_[1] * sizes_[0], number / counts_[2] % counts_[1] * sizes_[1],
                      number % counts_[2] * sizes_[2]};
    const float* in = lay_out(planes, first, scratch);
    int64_t lines = std::min(sizes_[1], out_[1] - first[1]);
    int64_t width = std::min(sizes_[2], out_[2] - first[2]);
    if (joins_lines()) width *= std::exchange(lines, 1);
    for (int64_t z = 0; z < std::min(sizes_[0], out_[0] - first[0]); ++z) {
      const kernels::Output here =
          out.from(0, kernels::Volumes{.sizes = out_}.pixel_at(0, {first[0] + z, first[1], first[2]}));
      const Rows<float> results = here.out.floats();
      kernels::convolve_lines(
          filter,
          {{in + (z * extent(1) * extent(2)), extent(2)}, {results.data, out_[2]}, results.stride, lines, width});
      kernels::finish(here.epilogue(), results, shape_.outputs, lines * width);
    }
  }

 private:
  // Of one phase of a block's input.
  int64_t extent(size_t axis) const { return sizes_.at(axis) + overlaps_.at(axis); }
  int64_t volume_for(int64_t input, const Point& phase) const {
    return (((input * phases_[0]) + phase[0]) * phases_[1]) + phase[1];
  }
  int64_t copied_floats() const { return shape_.inputs * volume_of(phases_) * extent(0) * extent(1) * extent(2); }
  // The same, where it may be too large for an integer.
  double copied_size() const {
    double size = real(shape_.inputs);
    for (size_t axis = 0; axis < sizes_.size(); ++axis) size *= real(phases_.at(axis)) * real(extent(axis));
    return size;
  }

  // Where windows do not overlap, the lines of inputs follow each other as those of results do.
  bool joins_lines() const { return overlaps_[2] == 0 && sizes_[2] == out_[2]; }
  int64_t vectors_of_slice() const {
    return joins_lines() ? ceil_div(sizes_[1] * sizes_[2], kernels::lanes())
                         : sizes_[1] * ceil_div(sizes_[2], kernels::lanes());
  }

  bool is_large() const {
    constexpr double kMostProducts = 4 << 20;  // So that threads can share the blocks.
    return 8 * copied_size() > kernels::kLevel2Floats ||
           real(volume_of(sizes_)) * real(shape_.outputs * shape_.depth()) > kMostProducts;
  }

  // Blocks must not overlap much in their inputs, nor leave their tiles empty. Their lines of results follow each
  // other without gaps.
  bool may_halve(size_t axis) const {
    constexpr int64_t kLeastVectors = 16;
    return sizes_.at(axis) > 1 && sizes_.at(axis) >= 4 * overlaps_.at(axis) &&
           (axis == 0 || vectors_of_slice() >= 2 * kLeastVectors) && (axis < 2 || sizes_[1] == 1);
  }

  const float* lay_out(const float* planes, const Point& first, float* scratch) const {
    const int64_t floats = copied_floats();
    bool is_padded = false;
    for (size_t axis = 0; axis < first.size(); ++axis) {
      const Sweep& sweep = shape_.sweeps.at(axis);
      const int64_t last = sweep.first(first.at(axis) + extent(axis) - 1) + phases_.at(axis) - 1;
      is_padded = is_padded || sweep.first(first.at(axis)) < 0 || last >= in_.at(axis);
    }
    std::fill(scratch + (is_padded ? 0 : floats), scratch + floats + kernels::lanes(), 0.0F);
    copy_lines(planes, first, scratch);
    if (phases_[2] == 1) return scratch;
    float* sorted = scratch + floats + kernels::lanes();
    kernels::copy({scratch, 1}, phases_[2], {sorted, floats / phases_[2]}, phases_[2], floats / phases_[2]);
    std::fill_n(sorted + floats, kernels::lanes(), 0.0F);
    return sorted;
  }

  // Calls `visit(source, phase, place)` for the slices or the lines of a block's input that are no padding.
  void for_sources(size_t axis, const Point& first, const auto& visit) const {
    for (int64_t place = 0; place < extent(axis); ++place) {
      const int64_t start = shape_.sweeps.at(axis).first(first.at(axis) + place);
      const int64_t end = std::min(phases_.at(axis), in_.at(axis) - start);
      for (int64_t phase = std::max<int64_t>(-start, 0); phase < end; ++phase) visit(start + phase, phase, place);
    }
  }

  // In the order in which they lie in memory.
  void copy_lines(const float* planes, const Point& first, float* scratch) const {
    const kernels::Volumes from{.sizes = in_};
    const kernels::Volumes to{.sizes = {extent(0), extent(1), extent(2) * phases_[2]}};
    const int64_t start = shape_.sweeps[2].first(first[2]);
    const Range pixels{std::max<int64_t>(start, 0), std::min(start + to.sizes[2], in_[2])};
    for (int64_t input = 0; input < shape_.inputs && pixels.size() > 0; ++input) {
      for_sources(0, first, [&](int64_t slice, int64_t z_phase, int64_t z) {
        const float* read = planes + from.pixel_at(input, {slice, 0, pixels.begin});
        float* written = scratch + to.pixel_at(volume_for(input, {z_phase, 0, 0}), {z, 0, pixels.begin - start});
        for_sources(1, first, [&](int64_t line, int64_t phase, int64_t y) {
          std::copy_n(read + (line * in_[2]), pixels.size(), written + to.pixel_at(phase, {0, y, 0}));
        });
      });
    }
  }

  LayerShape shape_;  // With the padding of a plain convolution.
  Point in_;
  Point out_;
  Point sizes_;  // Of a block's results.
  Point counts_{};
  Point overlaps_{};  // How many strides a window reaches beyond its own.
  Point phases_{};    // Lines and slices that a stride passes over are left out.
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
