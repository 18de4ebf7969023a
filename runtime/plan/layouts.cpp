#include <tracefold/runtime/plan/layouts.h>

#include <tracefold/runtime/plan/holes.h>
#include <tracefold/runtime/plan/walk.h>

namespace tracefold::runtime {
namespace {

void copy_bytes(kernels::Rows<const uint8_t> from, int64_t column_stride, kernels::Rows<uint8_t> to, int64_t rows,
                int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    if (column_stride == 1) {
      std::copy_n(from[row], columns, to[row]);
    } else if (column_stride == 0) {
      std::fill_n(to[row], columns, *from[row]);
    } else {
      for (int64_t column = 0; column < columns; ++column) to[row][column] = from[row][column * column_stride];
    }
  }
}

// Kernels convert contiguous rows, so a change of layout is a step of its own.
void add_conversion(Binder& binder, View from, const View& to) {
  if (Walk({to, from}).column_stride(1) != 1) from = as_dense(binder, from, to.order());
  const Walk walk({to, from});
  binder.add_step({to.encoding.has_bytes() ? "quantize" : "dequantize"},
                  walk.split(binder.threads_for(static_cast<double>(from.numel()) / 2)),
                  [walk](const Frame& frame, const Task& task) {
                    walk.run(frame, task, [](const Walk::Piece& piece) {
                      kernels::apply({}, std::array{kernels::CellOperand{piece.views[1]}}, piece.views[0],
                                     piece.rows, piece.columns);
                    });
                  });
}

}  // namespace

void add_copy(Binder& binder, const View& from, const View& to) {
  if (from.numel() == 0) return;
  fill_holes(binder, from);
  if (from.encoding != to.encoding) return add_conversion(binder, from, to);
  if (!from.has_floats())
    return binder.add_step({"aten::copy_"},
                           [from, to](Frame& frame) { frame.tensor(to).copy_(frame.tensor(from)); });
  Walk walk({to, from});
  walk.take_rows_from(1);
  const auto bytes = static_cast<double>(from.numel() * c10::elementSize(from.dtype));
  binder.add_step(
      {"copy"}, walk.split(binder.threads_for(bytes / 8)), [walk](const Frame& frame, const Task& task) {
        walk.run(frame, task, [&](const Walk::Piece& piece) {
          const kernels::Cells& target = piece.views[0];
          const kernels::Cells& source = piece.views[1];
          if (source.encoding.has_bytes())
            return copy_bytes(source.bytes(), walk.column_stride(1), target.bytes(), piece.rows, piece.columns);
          kernels::copy(source.floats(), walk.column_stride(1), target.floats(), piece.rows, piece.columns);
        });
      });
}

void add_padded_copy(Binder& binder, const View& x, const Dims& start, double value, const View& whole) {
  const View filler = View::of_number(value, whole.encoding);
  View inside = whole;
  for (const int64_t axis : whole.order()) {
    const int64_t end = start[axis] + x.sizes[axis];
    for (const View& border :
         {inside.narrowed(axis, 0, start[axis]), inside.narrowed(axis, end, whole.sizes[axis] - end)}) {
      if (border.numel() > 0) add_copy(binder, filler.broadcast_to(border.sizes), border);
    }
    inside = inside.narrowed(axis, start[axis], x.sizes[axis]);
  }
  add_copy(binder, x, inside);
}

View as_floats(Binder& binder, const View& view) {
  if (!view.encoding.has_bytes()) return view;
  View floats = binder.allocate(view.sizes, view.order());
  add_copy(binder, view, floats);
  return floats;
}

View as_dense(Binder& binder, const View& view, const Dims& order) {
  if (Dims strides = dense_strides(view.sizes, order); view.has_strides(strides))
    return view.with_layout(view.sizes, std::move(strides));
  View copy = binder.allocate_like(view, view.sizes, order);
  add_copy(binder, view, copy);
  return copy;
}

View copy_to_tensor(Binder& binder, const View& view) {
  View copy = binder.allocate_tensor(view.sizes, view.encoding.has_bytes() ? at::kFloat : view.dtype);
  add_copy(binder, view, copy);
  return copy;
}

bool may_share(const Expr& expr, const Value& operand) {
  return !expr.result()->pins().any() && !operand.pins().written;
}

Matrix as_matrix(Binder& binder, const View& view) {
  const int64_t columns = view.sizes.back();
  const int64_t rows = view.numel() / columns;
  if (const auto matrix = view.reshaped({rows, columns}); matrix && (columns == 1 || matrix->strides.back() == 1))
    return Matrix::at(view, rows, columns, matrix->strides.front());
  return Matrix::at(as_dense(binder, view, row_major(view.rank())), rows, columns, columns);
}

Matrix as_pixels(Binder& binder, const View& view) {
  return as_matrix(binder, view.permuted(channels_last(view.rank())));
}

}  // namespace tracefold::runtime
