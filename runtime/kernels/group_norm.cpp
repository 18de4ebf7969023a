// Group norm, channels last, so that a vector holds one pixel of several channels.
//
// The first pass finds each channel's mean and squared deviations. It takes a block of pixels at a time, reads it
// twice while it is in cache, and merges it with the blocks before (Chan, Golub and LeVeque, 1979), so a large mean
// costs no accuracy. The channels of a group are then merged likewise, and the second pass normalizes.
#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/kernels/targets.h>

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tracefold/runtime/kernels/group_norm.cpp"
#include <hwy/foreach_target.h>  // Must come before the rest of Highway.
//
#include <tracefold/runtime/kernels/vectors-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tracefold::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockRows = 16;

void measure_channels(Rows<const float> x, int64_t rows, int64_t columns, float* means, float* squares) {
  for (int64_t done = 0; done < rows; done += kBlockRows) {
    const int64_t count = std::min(kBlockRows, rows - done);
    const Rows<const float> block = x.from(done);
    const float share = static_cast<float>(count) / static_cast<float>(done + count);
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      // Measuring from the first element makes the mean of equal elements exact.
      const Vec first = access.get(block[0] + i);
      Vec sum = splat(0);
      for (int64_t row = 1; row < count; ++row) sum = hn::Add(sum, hn::Sub(access.get(block[row] + i), first));
      const Vec mean = hn::MulAdd(sum, splat(1 / static_cast<float>(count)), first);
      Vec square = done > 0 ? access.get(squares + i) : splat(0);
      Vec of_block = splat(0);
      for (int64_t row = 0; row < count; ++row) {
        const Vec centred = hn::Sub(access.get(block[row] + i), mean);
        of_block = hn::MulAdd(centred, centred, of_block);
      }
      const Vec before = done > 0 ? access.get(means + i) : mean;
      const Vec shift = hn::Sub(mean, before);
      square =
          hn::Add(square, hn::MulAdd(hn::Mul(shift, shift), splat(static_cast<float>(done) * share), of_block));
      access.put(hn::MulAdd(shift, splat(share), before), means + i);
      access.put(square, squares + i);
    });
  }
}

// Gives each channel its group's mean, and turns its squares into the factor for its deviations.
void merge_group(Range channels, int64_t rows, const NormParameters& parameters, float* means, float* squares) {
  const auto count = static_cast<double>(channels.size());
  double mean = 0;
  for (int64_t i = channels.begin; i < channels.end; ++i) mean += means[i];
  mean /= count;
  double variance = 0;
  for (int64_t i = channels.begin; i < channels.end; ++i)
    variance += (squares[i] / static_cast<double>(rows)) + ((means[i] - mean) * (means[i] - mean));
  const double factor = 1 / std::sqrt((variance / count) + parameters.epsilon);
  for (int64_t i = channels.begin; i < channels.end; ++i) {
    means[i] = static_cast<float>(mean);
    squares[i] = static_cast<float>(parameters.weight != nullptr ? factor * parameters.weight[i] : factor);
  }
}

void group_norm_for(Rows<const float> x, int64_t group_size, const NormParameters& parameters, Rows<float> out,
                    int64_t rows, int64_t columns, float* scratch) {
  float* means = scratch;
  float* factors = scratch + columns;
  measure_channels(x, rows, columns, means, factors);
  for (int64_t first = 0; first < columns; first += group_size)
    merge_group({first, first + group_size}, rows, parameters, means, factors);
  const float* bias = parameters.bias;
  for (int64_t row = 0; row < rows; ++row) {
    for_vectors(columns, [&](int64_t i, auto access) TRACEFOLD_INLINE {
      const Vec centred = hn::Sub(access.get(x[row] + i), access.get(means + i));
      access.put(hn::MulAdd(centred, access.get(factors + i), bias != nullptr ? access.get(bias + i) : splat(0)),
                 out[row] + i);
    });
  }
}

}  // namespace
}  // namespace tracefold::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tracefold::kernels {

HWY_EXPORT(group_norm_for);

void group_norm(Rows<const float> x, int64_t group_size, const NormParameters& parameters, Rows<float> out,
                int64_t rows, int64_t columns, float* scratch) {
  HWY_DYNAMIC_DISPATCH(group_norm_for)(x, group_size, parameters, out, rows, columns, scratch);
}

}  // namespace tracefold::kernels
#endif
