#include <tracefold/runtime/convolution/planar.h>

#include <tracefold/runtime/convolution/planar_blocks.h>
#include <tracefold/runtime/plan/layouts.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;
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
  const auto run = [=](int64_t part, const float* planes, const kernels::PlanarFilter& filter,
                       const kernels::Output& out, float* /*scratch*/) {
    const auto& [offsets, weights, bias, outputs] = filter;
    const int64_t first = part * kPixelsOfPart;
    const int64_t count = std::min(kPixelsOfPart, pixels - first);
    const Rows<float> results = out.out.floats().from(0, first);
    kernels::multiply_unpacked(
        {weights, {planes + first, pixels}, 1, results, outputs, weights.stride, count, bias});
    kernels::finish(out.epilogue().from(0, first), results, outputs, count);
  };
  add_step_in_parts(binder, convolution, x, destination, ceil_div(pixels, kPixelsOfPart), 0, run);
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
  const double of_group = has_no_window(convolution) ? estimate_products_cycles(convolution)
                                                     : PlanarBlocks(convolution).estimate_cycles();
  return real(convolution.images * convolution.shape().groups) * of_group;
}

void add_planar_step(Binder& binder, const Convolution& convolution, const View& x,
                     const Destination& destination) {
  if (has_no_window(convolution)) return add_products_step(binder, convolution, x, destination);
  const PlanarBlocks blocks(convolution);
  add_step_in_parts(
      binder, convolution, x, destination, blocks.count(), blocks.scratch_floats(),
      [blocks, offsets = blocks.offsets_of_terms()](int64_t part, const float* planes, kernels::PlanarFilter filter,
                                                    const kernels::Output& out, float* scratch) {
        filter.offsets = offsets;
        blocks.run(part, planes, filter, out, scratch);
      });
}

}  // namespace tracefold::runtime
