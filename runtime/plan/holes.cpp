#include <tracefold/runtime/plan/holes.h>

#include <cstring>

namespace tracefold::runtime {
namespace {

using kernels::Range;

void add_fill_step(Binder& binder, const Holes& holes) {
  const Matrix& matrix = holes.matrix;
  binder.add_step({"fill"},
                  Tasks(binder.threads_for(static_cast<double>(matrix.rows * matrix.columns) / 8), {matrix.rows}),
                  [holes](const Frame& frame, const Task& task) { fill_rows(frame, holes, task.rows); });
}

bool runs_along(const View& view, const Holes& holes) {
  const Matrix& matrix = holes.matrix;
  if (view.rank() < 2 || (view.rank() == 2 ? 1 : view.sizes.front()) != holes.batch) return false;
  const int64_t axis = view.rank() - 2;
  const int64_t rows = matrix.rows / holes.batch;
  // Where the last element of its first row lies in the matrix.
  int64_t reach = view.offset - (matrix.byte_offset / matrix.encoding.element_bytes());
  for (int64_t other = view.rank() > 2 ? 1 : 0; other < view.rank(); ++other) {
    if (view.strides[other] < 0) return false;
    if (other != axis) reach += (view.sizes[other] - 1) * view.strides[other];
  }
  return view.sizes[axis] == rows && view.strides[axis] == matrix.stride && view.strides.back() == 1 &&
         (holes.batch == 1 || view.strides.front() == rows * matrix.stride) && reach < matrix.columns;
}

}  // namespace

void fill_holes(Binder& binder, const View& view) {
  if (const Holes* holes = binder.holes_in(view)) {
    add_fill_step(binder, *holes);
    binder.remove_holes(view);
  }
}

std::optional<Holes> holes_along_rows(Binder& binder, const View& view) {
  if (const Holes* holes = binder.holes_in(view); holes != nullptr && runs_along(view, *holes)) return *holes;
  fill_holes(binder, view);
  return std::nullopt;
}

std::optional<Holes> common_holes(Binder& binder, c10::ArrayRef<View> views) {
  if (!binder.has_holes()) return std::nullopt;
  std::optional<Holes> common = views.front().rank() <= 3 ? holes_along_rows(binder, views.front()) : std::nullopt;
  for (const View& view : views.slice(1)) {
    const std::optional<Holes> holes = holes_along_rows(binder, view);
    if (common && !(holes && holes->flags.lies_at(common->flags))) common.reset();
  }
  for (const View& view : common ? c10::ArrayRef<View>() : views) fill_holes(binder, view);
  return common;
}

void leave_holes(Binder& binder, const Matrix& result, Holes like) {
  like.matrix = result;
  result.buffer.kind == Buffer::Kind::Arena ? binder.add_holes(std::move(like)) : add_fill_step(binder, like);
}

std::span<uint8_t> flags_of(const Frame& frame, const Holes& holes) {
  return {static_cast<uint8_t*>(frame.start(holes.flags)), static_cast<size_t>(holes.flags.numel())};
}

void fill_rows(const Frame& frame, const Holes& holes, Range rows) {
  const std::span<const uint8_t> flags = flags_of(frame, holes);
  const kernels::Cells cells = frame.cells(holes.matrix);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (flags[row] == 0)
      std::memset(cells.from(row).data, cells.encoding.zero_point,
                  holes.matrix.columns * cells.encoding.element_bytes());
  }
}

c10::SmallVector<Range, 8> written_runs(const Frame& frame, const std::optional<Holes>& holes, Range share) {
  if (!holes) return {share};
  const std::span<const uint8_t> flags = flags_of(frame, *holes);
  const int64_t flagged = std::ranges::count(flags, 1);
  const Range mine{flagged * share.begin / std::ssize(flags), flagged * share.end / std::ssize(flags)};
  c10::SmallVector<Range, 8> runs;
  for (int64_t row = 0, seen = 0; seen < mine.end; ++row) {
    if (flags[row] == 0 || seen++ < mine.begin) continue;
    if (runs.empty() || runs.back().end < row) runs.push_back({row, row});
    ++runs.back().end;
  }
  return runs;
}

}  // namespace tracefold::runtime
