#pragma once

#include <tracefold/runtime/plan/frame.h>
#include <tracefold/runtime/plan/tasks.h>

namespace tracefold::runtime {

/// Views of equal sizes, walked together with their axes merged as far as all allow. Kernels get the last two axes.
class Walk {
 public:
  static constexpr size_t kMostViews = 4;
  using Views = c10::SmallVector<View, kMostViews>;

  /// In the memory order of the first view.
  explicit Walk(c10::ArrayRef<View> views);

  int64_t column_stride(size_t index) const { return strides_.back().at(index); }
  /// Makes the fastest axis of this view the rows, if it is not the columns already.
  void take_rows_from(size_t index);
  Tasks split(int64_t most) const;

  /// A piece of the walk: a matrix of each view.
  struct Piece {
    std::array<kernels::Cells, kMostViews> views;
    int64_t rows = 0;
    int64_t columns = 0;
  };
  void run(const Frame& frame, const Task& task, c10::function_ref<void(const Piece&)> kernel) const;

 private:
  using Strides = std::array<int64_t, kMostViews>;

  c10::SmallVector<Matrix, 3> starts_;
  Dims sizes_{1};
  c10::SmallVector<Strides, 4> strides_{Strides{}};  // By axis, then view.
};

}  // namespace tracefold::runtime
