// Getting values into the layouts that kernels want, with a copy only where it takes one.
#pragma once

#include <tracefold/runtime/kernels/kernels.h>
#include <tracefold/runtime/plan/builder.h>

namespace tracefold::runtime {

/// Both have the same sizes. They have the same dtype too, unless one or both are bytes on a grid.
void add_copy(Builder& builder, const View& from, const View& to);

/// Floats for bytes on a grid, in the same layout.
View widened(Builder& builder, const View& bytes);
/// A dense copy with its axes in this order, unless it already lies so.
View as_dense(Builder& builder, const View& view, const Ints& order);

/// A matrix whose rows are contiguous: the last axis, with all others merged.
View as_matrix(Builder& builder, const View& view);
/// The same for [batch, channels, spatial...]: a row for each pixel.
View as_pixels(Builder& builder, const View& view);

inline kernels::Rows<float> rows_of(const Frame& frame, const View& matrix) {
  return {frame[matrix], matrix.strides.front()};
}

inline kernels::Cells cells_of(const Frame& frame, const View& matrix) {
  return {frame.start(matrix), matrix.strides.front(), matrix.grid};
}

/// Views of equal sizes, walked together with their axes merged as far as all allow. Kernels get the last two axes.
class Walk {
 public:
  /// In the memory order of the first view.
  explicit Walk(const std::vector<View>& views);

  const View& operator[](size_t index) const { return views_[index]; }
  int64_t column_stride(size_t index) const { return views_[index].strides.back(); }
  /// Makes the fastest axis of this view the rows, if it is not the columns already.
  void take_rows_from(size_t index);

  /// A piece of the walk: a matrix of each view.
  struct Piece {
    std::array<kernels::Cells, 4> views;
    int64_t rows = 0;
    int64_t columns = 0;
  };
  void run(const Frame& frame, int64_t tasks, c10::function_ref<void(const Piece&)> kernel) const;

 private:
  std::vector<View> views_;
};

}  // namespace tracefold::runtime
