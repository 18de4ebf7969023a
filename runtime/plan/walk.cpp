#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {

Walk::Walk(c10::ArrayRef<View> views) {
  for (const View& view : views) starts_.push_back(Matrix::at(view, 0, 0, 0));
  for (const int64_t axis : views.front().order()) {
    const int64_t size = views.front().sizes[axis];
    if (size == 1) continue;
    Strides strides{};
    bool merges = sizes_.size() > 1;
    for (size_t i = 0; i < views.size(); ++i) {
      strides.at(i) = views[i].strides[axis];
      merges = merges && column_stride(i) == strides.at(i) * size;
    }
    (merges ? sizes_.back() : sizes_.emplace_back(1)) *= size;
    (merges ? strides_.back() : strides_.emplace_back()) = strides;
  }
  // Kernels write contiguous rows, if need be of one element.
  if (column_stride(0) != 1) {
    sizes_.push_back(1);
    strides_.push_back({1, 1, 1, 1});
  }
  // A piece of very few rows would cost more to find than to compute.
  constexpr int64_t kVeryFewRows = 4;
  const size_t rows = sizes_.size() - 2;
  if (rows > 1 && sizes_[rows] <= kVeryFewRows && sizes_[rows - 1] > kVeryFewRows) {
    std::swap(sizes_[rows], sizes_[rows - 1]);
    std::swap(strides_[rows], strides_[rows - 1]);
  }
}

void Walk::take_rows_from(size_t index) {
  const auto pace = [&](const Strides& strides) { return strides.at(index) == 0 ? INT64_MAX : strides.at(index); };
  const int64_t rank = std::ssize(sizes_);
  const int64_t fastest = std::ranges::min_element(strides_, {}, pace) - strides_.begin();
  if (fastest == 0 || fastest >= rank - 2 || pace(strides_[fastest]) == pace(strides_.back())) return;
  std::rotate(sizes_.begin() + fastest, sizes_.begin() + fastest + 1, sizes_.end() - 1);
  std::rotate(strides_.begin() + fastest, strides_.begin() + fastest + 1, strides_.end() - 1);
}

Tasks Walk::split(int64_t most) const {
  constexpr int64_t kColumnUnit = 64;
  return Tasks::by_rows(most, c10::multiply_integers(sizes_) / sizes_.back(), {sizes_.back(), kColumnUnit});
}

void Walk::run(const Frame& frame, const Task& task, c10::function_ref<void(const Piece&)> kernel) const {
  const int64_t row_axis = std::ssize(sizes_) - 2;
  const int64_t height = sizes_[row_axis];
  for (int64_t row = task.rows.begin; row < task.rows.end;) {
    Piece piece{.rows = std::min(task.rows.end - row, height - (row % height)), .columns = task.columns.size()};
    for (size_t i = 0; i < starts_.size(); ++i) {
      int64_t start = task.columns.begin * column_stride(i);
      for (int64_t axis = row_axis, rest = row; rest > 0; rest /= sizes_[axis--])
        start += rest % sizes_[axis] * strides_[axis].at(i);
      piece.views.at(i) = frame.cells(starts_[i]).from(0, start);
      piece.views.at(i).stride = strides_[row_axis].at(i);
    }
    // A step finds each whole piece that follows along the next axis.
    const int64_t slab = row_axis > 0 && piece.rows == height ? height * sizes_[row_axis - 1] : 1;
    const int64_t end = std::min(task.rows.end, kernels::round_up(row + 1, slab));
    kernel(piece);
    for (row += piece.rows; row + height <= end; row += height) {
      for (size_t i = 0; i < starts_.size(); ++i)
        piece.views.at(i) = piece.views.at(i).from(0, strides_[row_axis - 1].at(i));
      kernel(piece);
    }
  }
}

}  // namespace tracefold::runtime
