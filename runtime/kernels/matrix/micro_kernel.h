// The table of micro-kernels. docs/writing-a-kernel.md shows how to add one.
#pragma once

#include <tracefold/runtime/kernels/matrix/preparation.h>

#include <string>
#include <string_view>

namespace tracefold::kernels {

/// The most rows of a panel of floats that a tile takes in one go. Meanwhile it fetches as many of those that
/// follow.
inline constexpr int64_t kMostSliceDepth = 512;

/// Some neighbouring panels of a packed weight.
struct Panels {
  const std::byte* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t group_columns = 0;  ///< For small groups, the columns of each.

  /// The panel that begins with this column.
  template <class Unit>
  const Unit* at(int64_t column) const {
    return reinterpret_cast<const Unit*>(data) + (column * rows);
  }
};

/// One call of a micro-kernel: `out = left * right`.
struct Product {
  RowBlock left;
  Panels right;
  Output out;
  float* scratch = nullptr;         ///< With a preparation, it holds the rows.
  std::span<const float> upcoming;  ///< What to fetch meanwhile. If it is empty, the next weights are.
};

/// What is known of a weight when its kernel is chosen.
struct WeightKind {
  Format format = Format::F32;
  bool has_small_groups = false;  ///< Its groups share a vector, or each fills one exactly.
  bool is_finite = false;
  int64_t most_terms_in_16_bits = 2;  ///< See the kernel's `terms_in_16_bits`.
  int64_t panel_width = 0;            ///< Or zero, if it is yet to be packed.
};

/// An element's result must not depend on which other rows and columns a call is given.
struct MicroKernel {
  std::string_view name;
  int64_t target = 0;  ///< The instruction set that it needs: `HWY_TARGET`.
  Format input = Format::F32;
  Format weight = Format::F32;              ///< Before any preparation.
  std::string_view arithmetic = "float32";  ///< For reports.
  /// A kernel that has one stands in for another, wherever that is faster. See matrix/stand_ins.h.
  const Preparation* preparation = nullptr;

  // ---- What it asks of the weight ----
  bool is_for_small_groups = false;  ///< It takes only those, and all of them in one call.
  bool is_for_few_columns = false;   ///< Its panels are one column wide, and it takes no windows.
  bool needs_finite_weights = false;
  /// So many products of bytes are summed in 16 bits: of each eight in a segment, those at 0 and 1, and with four,
  /// those at 4 and 5 too. The weights of one sign among them must not add up to more than 128.
  int64_t terms_in_16_bits = 0;
  int64_t unit_bytes = 4;
  int64_t panel_width = 0;
  int64_t last_width_step = 0;

  // ---- For blocking ----
  int64_t tile_rows = kTileRows;
  int64_t row_step = 1;    ///< Fewer rows than this cost as much.
  int64_t depth_step = 1;  ///< The same for the terms of a sum.
  int64_t least_block_rows = 16 * kTileRows;
  int64_t most_block_bytes = kLevel2Bytes * 7 / 16;
  /// So many terms of a row share a scale, if any do. It skips those that are all zeros, and fewer have less noise.
  int64_t depth_of_scale = 0;
  int64_t input_bytes = 4;    ///< Of an element of the left operand, as its tiles read it.
  int64_t depth_of_lane = 1;  ///< The multiply-adds that one lane of one instruction makes.

  double rate = 0;   ///< Multiply-adds for each instruction. Of the kernels that apply, the highest is chosen.
  double error = 0;  ///< Of a result, at most, over the sum of the magnitudes of its terms.

  double noise = 0;  ///< What its preparation's rounding does to a layer: the error's length over the result's.

  /// The share of its rate that it reaches on this CPU, which is zero if it cannot run there. Null for all of it.
  double (*share_of_rate)() = nullptr;
  /// Without a preparation, what it needs for a row of this length. Null for nothing.
  int64_t (*scratch_floats)(int64_t length) = nullptr;
  void (*multiply)(const Product&) = nullptr;
};

bool add_micro_kernel(const MicroKernel& kernel);
/// Those of this CPU's instruction sets. One with a preparation may need more, which `rate_here` tells.
std::vector<const MicroKernel*> micro_kernels();
/// Of those without a preparation. There must be one.
const MicroKernel& choose_micro_kernel(Format input, WeightKind weight);

/// The panel width for a matrix of floats. It is 1 for so few columns that each is best taken as a dot product.
inline int64_t panel_width_for(int64_t depth, int64_t columns) {
  return columns <= 3 && depth > 3 * (columns - 1) ? 1 : panel_width();
}

/// Zero if the kernel cannot run. At the first call, one with a preparation checks itself against a plain loop.
double rate_here(const MicroKernel& kernel);
/// Notes why a kernel is not used although the CPU has its instructions.
void refuse_kernel(std::string reason);
std::vector<std::string> refused_kernels();

}  // namespace tracefold::kernels

/// A row of the table. It stands after `HWY_AFTER_NAMESPACE()`, so that any CPU can run it, and Highway repeats it
/// for each instruction set.
#define TRACEFOLD_MICRO_KERNEL(label, ...)                                   \
  namespace tracefold::kernels::HWY_NAMESPACE {                              \
  [[maybe_unused]] const bool label##_is_added =                             \
      add_micro_kernel({.name = #label, .target = HWY_TARGET, __VA_ARGS__}); \
  }
