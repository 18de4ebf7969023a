// Group norm and instance norm, with the activation after them. Statistics are taken over chunks of pixels whose
// borders depend only on the shape, so any number of threads gives the same bits.
#include <tracefold/runtime/compile/lowering.h>
#include <tracefold/runtime/compile/parameters.h>
#include <tracefold/runtime/elementwise/epilogue.h>

namespace tracefold::runtime {
namespace {

struct GroupNorm : GroupNormCall {
  const Value* x;
  kernels::Activation activation;
  const Value* result;
};

// Each image is cut into `count` runs of pixels.
struct Chunks {
  int64_t area;
  int64_t count;

  kernels::Range pixels(int64_t chunk) const {
    const int64_t start = chunk / count * area;
    return kernels::Range{start, start + area}.part(chunk % count, count);
  }
};

bool has_stated_sizes(const Binder& binder, const GroupNorm& norm, const View& x) {
  const std::array sizes{x.sizes[0], x.sizes[1], x.numel() / x.sizes[0] / x.sizes[1]};
  return std::ranges::equal(norm.stated_sizes, sizes, [&](const Value* stated, int64_t size) {
    return stated == nullptr || (binder.known(*stated) != nullptr && binder.known(*stated)->toInt() == size);
  });
}

// `moments` has a row for each chunk of an image: the channels' means, then their squared deviations. Its first row
// gets each channel's centre and factor in their place.
void merge(kernels::Rows<float> moments, const Chunks& chunks, kernels::Range group, int64_t channels,
           const float* weight, float epsilon) {
  const auto average = [&](const auto& total_of) {
    double sum = 0;
    for (int64_t chunk = 0; chunk < chunks.count; ++chunk) {
      const auto pixels = static_cast<double>(chunks.pixels(chunk).size());
      for (int64_t i = group.begin; i < group.end; ++i) sum += total_of(moments[chunk] + i, pixels);
    }
    return sum / static_cast<double>(chunks.area * group.size());
  };
  const double mean = average([](const float* of, double pixels) { return pixels * *of; });
  const double variance = average(
      [&](const float* of, double pixels) { return of[channels] + (pixels * (*of - mean) * (*of - mean)); });
  const auto factor = static_cast<float>(1 / std::sqrt(variance + epsilon));
  for (int64_t i = group.begin; i < group.end; ++i) {
    moments[0][i] = static_cast<float>(mean);
    moments[0][channels + i] = weight != nullptr ? factor * weight[i] : factor;
  }
}

Matrix add_statistics(Binder& binder, const GroupNorm& norm, const Matrix& in, const Chunks& chunks,
                      const Tasks& tasks, const Parameter& weight) {
  const int64_t images = in.rows / chunks.area;
  Matrix moments = as_matrix(binder, binder.allocate({images * chunks.count, 2 * in.columns}, {0, 1}));
  binder.add_step({"group moments", 4.0 * static_cast<double>(in.rows * in.columns)}, tasks,
                  [=](const Frame& frame, const Task& task) {
                    for (int64_t chunk = task.rows.begin; chunk < task.rows.end; ++chunk) {
                      const kernels::Range pixels = chunks.pixels(chunk);
                      float* means = frame.floats(moments)[chunk] + task.columns.begin;
                      kernels::column_moments(frame.floats(in).from(pixels.begin, task.columns.begin), means,
                                              means + in.columns, pixels.size(), task.columns.size());
                    }
                  });
  const int64_t size = in.columns / norm.groups.value_or(in.columns);
  binder.add_step({"group moments"},
                  Tasks(binder.threads_for(4.0 * static_cast<double>(moments.rows * moments.columns)), {images},
                        {in.columns, size}),
                  [=, epsilon = static_cast<float>(norm.epsilon)](const Frame& frame, const Task& task) {
                    for (int64_t image = task.rows.begin; image < task.rows.end; ++image) {
                      for (int64_t first = task.columns.begin; first < task.columns.end; first += size)
                        merge(frame.floats(moments).from(image * chunks.count), chunks, {first, first + size},
                              in.columns, weight.at(frame), epsilon);
                    }
                  });
  return moments;
}

bool bind_group_norm(Binder& binder, const GroupNorm& norm) {
  const View* x = binder.floats(*norm.x);
  if (x == nullptr || x->rank() < (norm.groups ? 2 : 3) || x->sizes[1] % norm.groups.value_or(1) != 0 ||
      !has_stated_sizes(binder, norm, *x))
    return false;
  const auto weight = Parameter::of(binder, *norm.weight, x->sizes[1]);
  const auto bias = Parameter::of(binder, *norm.bias, x->sizes[1]);
  if (!weight || !bias) return false;

  const Matrix in = as_pixels(binder, as_floats(binder, *x));
  const Matrix out = as_pixels(binder, binder.allocate_result(*norm.result, x->sizes, channels_last(x->rank())));
  const int64_t area = in.rows / x->sizes[0];
  const Chunks chunks{area, std::clamp<int64_t>(area / 64, 1, 32)};
  const auto count = static_cast<double>(x->numel());
  const Tasks tasks = Tasks::by_rows(binder.threads_for(count / 4), x->sizes[0] * chunks.count, {in.columns, 16});
  const Matrix moments = add_statistics(binder, norm, in, chunks, tasks, *weight);
  binder.add_step({"group norm", 4 * count}, tasks, [=, bias = *bias](const Frame& frame, const Task& task) {
    const int64_t first = task.columns.begin;
    for (int64_t chunk = task.rows.begin; chunk < task.rows.end; ++chunk) {
      const kernels::Range pixels = chunks.pixels(chunk);
      const float* means = frame.floats(moments)[chunk - (chunk % chunks.count)] + first;
      kernels::normalize_columns(frame.floats(in).from(pixels.begin, first), means, means + in.columns,
                                 bias.at(frame, first), norm.activation,
                                 frame.floats(out).from(pixels.begin, first), pixels.size(), task.columns.size());
    }
  });
  return true;
}

Bind group_norm(Parts& parts, const Shared& /*shared*/) {
  const Expr& expr = parts.advance();
  const auto call = GroupNormCall::of(expr);
  if (!call) return {};
  const kernels::Activation activation = take_activation(parts);
  const GroupNorm norm{*call, expr.operand(0), activation, &parts.result()};
  return [norm](Binder& binder) { return bind_group_norm(binder, norm); };
}

TRACEFOLD_REGISTER_LOWERING(group_norm, .ops = {Op::GroupNorm});

}  // namespace
}  // namespace tracefold::runtime
