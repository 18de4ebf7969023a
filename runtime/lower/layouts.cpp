#include <tracefold/runtime/lower/layouts.h>

#include <tracefold/runtime/parallel.h>

#include <algorithm>

namespace tracefold::runtime {

namespace {

void copy_bytes(kernels::Rows<const uint8_t> from, int64_t column_stride, kernels::Rows<uint8_t> to, int64_t rows,
                int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    if (column_stride == 1) {
      std::copy_n(from[row], columns, to[row]);
    } else {
      for (int64_t column = 0; column < columns; ++column) to[row][column] = from[row][column * column_stride];
    }
  }
}

// Kernels convert contiguous rows, so a change of layout is a step of its own.
void add_conversion(Builder& builder, View from, const View& to) {
  if (Walk({to, from}).column_stride(1) != 1) from = as_dense(builder, from, to.order());
  builder.add_step(
      to.grid.has_bytes() ? "quantize" : "dequantize", 0, {from, to},
      [walk = Walk({to, from}), tasks = builder.tasks_for(static_cast<double>(from.numel()) / 2)](Frame& frame) {
        walk.run(frame, tasks, [](const Walk::Piece& piece) {
          kernels::apply({}, std::array{kernels::CellOperand{piece.views[1]}}, piece.views[0], piece.rows,
                         piece.columns);
        });
      });
}

}  // namespace

void add_copy(Builder& builder, const View& from, const View& to) {
  if (from.grid != to.grid && from.numel() > 0) return add_conversion(builder, from, to);
  if (from.numel() == 0 || (!from.is_float() && !from.grid.has_bytes())) {
    return builder.add_step("aten::copy_", 0, {from, to},
                            [=](Frame& frame) { frame.tensor(to).copy_(frame.tensor(from)); });
  }
  Walk walk({to, from});
  walk.take_rows_from(1);
  builder.add_step(
      "copy", 0, {from, to},
      [walk, tasks = builder.tasks_for(static_cast<double>(from.numel() * c10::elementSize(from.dtype)) / 8)](
          Frame& frame) {
        walk.run(frame, tasks, [&](const Walk::Piece& piece) {
          const kernels::Cells& target = piece.views[0];
          const kernels::Cells& source = piece.views[1];
          if (source.grid.has_bytes())
            return copy_bytes(source.bytes(), walk.column_stride(1), target.bytes(), piece.rows, piece.columns);
          kernels::copy(source.floats(), walk.column_stride(1), target.floats(), piece.rows, piece.columns);
        });
      });
}

View widened(Builder& builder, const View& bytes) {
  View floats = builder.allocate(bytes.sizes, bytes.order());
  add_copy(builder, bytes, floats);
  return floats;
}

View as_dense(Builder& builder, const View& view, const Ints& order) {
  if (const Ints strides = dense_strides(view.sizes, order); view.has_strides(strides))
    return view.with_layout(view.sizes, strides);
  View copy = builder.allocate_like(view, view.sizes, order);
  add_copy(builder, view, copy);
  return copy;
}

View as_matrix(Builder& builder, const View& view) {
  const int64_t columns = view.sizes.back();
  const Ints shape{view.numel() / columns, columns};
  if (auto matrix = view.reshaped(shape); matrix && (columns == 1 || matrix->strides.back() == 1)) return *matrix;
  return as_dense(builder, view, row_major(view.rank())).with_layout(shape, {columns, 1});
}

View as_pixels(Builder& builder, const View& view) {
  return as_matrix(builder, view.permuted(channels_last(view.rank())));
}

Walk::Walk(const std::vector<View>& views) : views_(views) {
  for (View& view : views_) view.sizes = view.strides = {};
  const auto add_axis = [&](int64_t size, const auto& stride_of) {
    for (size_t i = 0; i < views_.size(); ++i) {
      views_[i].sizes.push_back(size);
      views_[i].strides.push_back(stride_of(i));
    }
  };
  add_axis(1, [](size_t /*view*/) { return 0; });
  for (const int64_t axis : views.front().order()) {
    const int64_t size = views.front().sizes[axis];
    if (size == 1) continue;
    bool merges = views_.front().rank() > 1;
    for (size_t i = 0; i < views.size(); ++i)
      merges = merges && views_[i].strides.back() == views[i].strides[axis] * size;
    const int64_t outer = merges ? views_.front().sizes.back() : 1;
    for (View& view : merges ? std::span(views_) : std::span<View>()) {
      view.sizes.pop_back();
      view.strides.pop_back();
    }
    add_axis(outer * size, [&](size_t view) { return views[view].strides[axis]; });
  }
  // Kernels write contiguous rows, if need be of one element.
  if (column_stride(0) != 1) add_axis(1, [](size_t /*view*/) { return 1; });
}

void Walk::take_rows_from(size_t index) {
  const int64_t rank = views_.front().rank();
  const int64_t fastest = views_[index].order().back();
  if (fastest >= rank - 2) return;
  Ints axes = row_major(rank);
  std::rotate(axes.begin() + fastest, axes.begin() + fastest + 1, axes.end() - 1);
  for (View& view : views_) view = view.permuted(axes);
}

void Walk::run(const Frame& frame, int64_t tasks, c10::function_ref<void(const Piece&)> kernel) const {
  constexpr int64_t kColumnUnit = 64;
  const Ints& sizes = views_.front().sizes;
  const int64_t row_axis = std::ssize(sizes) - 2;
  const kernels::Range all_rows{0, views_.front().numel() / sizes.back()};
  const kernels::Range all_columns{0, sizes.back()};
  const bool splits_columns = all_rows.size() < tasks;
  parallel(tasks, [&](int64_t task) {
    const kernels::Range rows = splits_columns ? all_rows : all_rows.part(task, tasks);
    const kernels::Range columns = splits_columns ? all_columns.part(task, tasks, kColumnUnit) : all_columns;
    for (int64_t row = rows.begin; row < rows.end && columns.size() > 0;) {
      Piece piece{.rows = std::min(rows.end - row, sizes[row_axis] - (row % sizes[row_axis])),
                  .columns = columns.size()};
      for (size_t i = 0; i < views_.size(); ++i) {
        const Ints& strides = views_[i].strides;
        int64_t start = columns.begin * strides.back();
        for (int64_t axis = row_axis, rest = row; rest > 0; rest /= sizes[axis--])
          start += rest % sizes[axis] * strides[axis];
        piece.views.at(i) =
            kernels::Cells{frame.start(views_[i]), strides[row_axis], views_[i].grid}.from(0, start);
      }
      kernel(piece);
      row += piece.rows;
    }
  });
}

}  // namespace tracefold::runtime
