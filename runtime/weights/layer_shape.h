#pragma once

#include <tracefold/core/ir/graph.h>
#include <tracefold/runtime/weights/packed_weight.h>

namespace tracefold::runtime {

/// Whether it is a constant with at least one float32, on the CPU.
bool is_plain_float(const Value& value);

/// A linear layer or a convolution of any rank, seen as a convolution with three spatial axes.
struct LayerShape {
  // Both are of one group.
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t groups = 1;
  bool is_transposed = false;
  int64_t spatial_rank = 0;
  std::array<kernels::Sweep, 3> sweeps;

  /// Nothing unless our kernels can run the layer: its weight and its bias are constants that suit its attributes.
  static std::optional<LayerShape> of(const Expr& layer);

  int64_t columns() const { return groups * outputs; }
  kernels::Point taps() const { return {sweeps[0].taps, sweeps[1].taps, sweeps[2].taps}; }
  /// The weights of one output.
  int64_t depth() const { return kernels::volume_of(taps()) * inputs; }
  /// Its place among those of the window.
  int64_t index_of(const kernels::Point& tap) const { return kernels::Volumes{.sizes = taps()}.pixel_at(0, tap); }

  /// Whether it is a plain matrix product.
  bool is_pointwise() const { return groups == 1 && sweeps == std::array<kernels::Sweep, 3>(); }
  /// Whether the depthwise kernels take it, which are no matrix products.
  bool is_depthwise() const;
  int64_t groups_of_vector() const;
  /// Whether its groups share a vector, or each fills one exactly.
  bool has_small_groups() const;
  /// Whether a single tap is too short to be worth finding.
  bool has_short_taps(kernels::Format input) const;
  /// How many such taps are neighbours in the input, and so are read as one.
  int64_t joined_taps(kernels::Format input) const;

  WeightLayout float_layout() const;
  /// For the matrix product on bytes.
  WeightLayout integer_layout() const;
};

}  // namespace tracefold::runtime
