// The operands of the kernels that cannot read rows where they lie. Such a kernel gets a block of rows in a form of
// its own. If the rows are floats, that form is rounded, and so is a copy of the weight.
#pragma once

#include <tracefold/runtime/kernels/matrix/panels.h>
#include <tracefold/runtime/kernels/matrix/sources.h>

namespace tracefold::kernels {

struct WeightToRound {
  PanelLayout float_layout;
  const std::byte* floats = nullptr;
  PanelLayout layout;  ///< Its panels are no wider than those of the floats.
  std::byte* panels = nullptr;
  float* gains =
      nullptr;  ///< Gets one for each input, which the rows need. It has room for twice that, and two vectors.
};

struct RowsToPrepare {
  RowBlock rows;      ///< The segments of floats meet the rounded weight one after another.
  int64_t units = 0;  ///< Of a column of the weight.
  const float* gains = nullptr;
  bool may_be_peaked = false;  ///< Only a row's largest elements matter, as with the weights of attention.
  float* scratch = nullptr;
  bool* is_unfit = nullptr;  ///< Gets a flag for each row that the form cannot hold. Its results mean nothing.
};

struct Preparation {
  /// Of a column with so many weights.
  int64_t (*units)(int64_t depth) = nullptr;
  /// The scratch memory of one row, for a column of so many units.
  int64_t (*row_floats)(int64_t units) = nullptr;
  /// False if the form cannot hold it. Null for bytes, whose weights are read as they are.
  bool (*round_weight)(const WeightToRound&) = nullptr;
  void (*prepare_rows)(const RowsToPrepare&) = nullptr;

  // In cycles of two vector multiply-adds.
  double cycles_of_vector = 0;  ///< Of the input.
  double cycles_of_row = 0;
};

}  // namespace tracefold::kernels
