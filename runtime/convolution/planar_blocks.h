// The blocks of a planar convolution. A block's input is copied into the cache with its padding, and sorted by the
// phases of the strides, so that every term reads neighbouring pixels.
#pragma once

#include <tracefold/runtime/convolution/convolution.h>
#include <tracefold/runtime/kernels/convolution/planar.h>

namespace tracefold::runtime {

/// Cuts the results of one group of one image. A transposed convolution must have strides of 1, and then is a plain
/// one with its taps reversed.
class PlanarBlocks {
 public:
  explicit PlanarBlocks(const Convolution& convolution);

  int64_t count() const { return kernels::volume_of(counts_); }
  int64_t scratch_floats() const { return (phases_[2] > 1 ? 2 : 1) * (copied_floats() + kernels::lanes()); }
  /// For all blocks, in cycles of two vector multiply-adds.
  double estimate_cycles() const;
  /// In a block's input, which is [phase along a line, input, the other two phases, depth, height, width].
  std::vector<int64_t> offsets_of_terms() const;

  /// `planes` and `out` are those of the group.
  void run(int64_t number, const float* planes, const kernels::PlanarFilter& filter, const kernels::Output& out,
           float* scratch) const;

 private:
  // Of one phase of a block's input.
  int64_t extent(size_t axis) const { return sizes_.at(axis) + overlaps_.at(axis); }
  int64_t volume_for(int64_t input, const kernels::Point& phase) const {
    return (((input * phases_[0]) + phase[0]) * phases_[1]) + phase[1];
  }
  int64_t copied_floats() const {
    return shape_.inputs * kernels::volume_of(phases_) * extent(0) * extent(1) * extent(2);
  }
  // The same, where it may be too large for an integer.
  double copied_size() const;
  // Where windows do not overlap, the lines of inputs follow each other as those of results do.
  bool joins_lines() const { return overlaps_[2] == 0 && sizes_[2] == out_[2]; }
  int64_t vectors_of_slice() const;
  bool is_better_halved(size_t axis) const;
  double cycles_to_fetch() const;

  const float* lay_out(const float* planes, const kernels::Point& first, float* scratch) const;
  void for_sources(size_t axis, const kernels::Point& first, const auto& visit) const;
  void copy_lines(const float* planes, const kernels::Point& first, float* scratch) const;

  LayerShape shape_;  // With the padding of a plain convolution.
  kernels::Point in_;
  kernels::Point out_;
  kernels::Point sizes_;  // Of a block's results.
  kernels::Point counts_{};
  kernels::Point overlaps_{};  // How many strides a window reaches beyond its own.
  kernels::Point phases_{};    // Lines and slices that a stride passes over are left out.
};

}  // namespace tracefold::runtime
