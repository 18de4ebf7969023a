// A layer's *plain* kernel reads its rows and its weight as they are. A kernel with a preparation, which rounds
// them or needs a matrix unit, *stands in* for it where it is faster and accurate enough. The plain kernel still
// computes the rows that the other cannot.
#pragma once

#include <tracefold/runtime/kernels/matrix/micro_kernel.h>

namespace tracefold::kernels {

/// Such a kernel, with its form of a weight.
struct StandIn {
  const MicroKernel* kernel = nullptr;  ///< Null for none.
  PanelLayout layout;
  const std::byte* panels = nullptr;
  Rows<const float> gains;  ///< A row for each group.
  bool may_be_peaked = false;
  bool is_refused = false;  ///< There is none, because its form cannot hold the weight.

  /// What the rounded form of these floats takes.
  static int64_t bytes(const MicroKernel& kernel, const PanelLayout& float_layout);
  /// Writes it to that much memory. Each bundle of columns is a group.
  static StandIn round(const MicroKernel& kernel, const PanelLayout& float_layout, const std::byte* floats,
                       std::byte* memory);

  int64_t scratch_floats(int64_t rows) const;
  /// Sets a flag for each row that the plain kernel must compute.
  void prepare(const RowBlock& rows, int64_t group, float* scratch, bool* is_unfit) const;
  /// For rows that are prepared. `out` starts at the first of the columns, which begin a plain kernel's panel.
  void multiply(const RowBlock& rows, Range columns, const Output& out, float* scratch,
                std::span<const float> upcoming = {}) const;
};

/// Those of one group's product.
struct ProductSizes {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  // For the windows of a convolution.
  double padding = 0;  ///< The share of the terms that lie outside the input.
  int64_t taps = 1;
};

/// What the kernel's rounding does to sums of so many terms.
double noise_of(const MicroKernel& kernel, int64_t depth);

/// In cycles of two vector multiply-adds.
struct Cost {
  double arithmetic = 0;
  double memory = 0;  ///< To fetch the weights.

  static Cost of(const MicroKernel& plain, const ProductSizes& sizes);
  double cycles() const { return std::max(arithmetic, memory); }
};

struct Choice {
  const MicroKernel* stand_in = nullptr;  ///< Null for the plain kernel.
  double cycles = 0;
};

/// The fastest way to make products that cost the plain kernel so much.
Choice choose_stand_in(const MicroKernel& plain, const ProductSizes& sizes, const Cost& cost, double most_noise);

/// From now on, the kernel of this name stands in wherever it may, and counts as twice as fast. The name starts as
/// the environment's TRACEFOLD_KERNEL. No call of a module may be running.
void prefer_stand_in(std::string name);

}  // namespace tracefold::kernels
