#include <tracefold/runtime/plan/tasks.h>

#include <tracefold/runtime/kernels/fast_paths.h>

#include <atomic>
#include <vector>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;

int64_t units(Cut cut) { return std::max<int64_t>(ceil_div(cut.size, cut.unit), 1); }
int64_t largest_part(Cut cut, int64_t parts) { return std::min(cut.size, ceil_div(units(cut), parts) * cut.unit); }

}  // namespace

// The columns are cut as in the grid whose largest task is cheapest. One that leaves threads idle must be clearly
// better. Of equals, the one that cuts rows wins, since rows are contiguous.
Tasks::Tasks(int64_t most, Cut rows, Cut columns, int64_t cost_of_edge) : rows_(rows), columns_(columns) {
  constexpr int64_t kPercentForIdling = 50;
  int64_t least = INT64_MAX;
  for (int64_t down = std::min(most, units(rows)); down > 0; --down) {
    const int64_t across = std::min(most / down, units(columns));
    const int64_t height = largest_part(rows, down);
    const int64_t width = largest_part(columns, across);
    const bool idles = across * units(rows) < most;
    const int64_t work = (height * width) + (cost_of_edge * (height + width));
    const int64_t cost = work * (100 + (idles ? kPercentForIdling : 0));
    if (cost < least) std::tie(strip_count_, least) = std::tuple(across, cost);
  }
  count_ = std::min(most, strip_count_ * units(rows));
}

Tasks Tasks::by_rows(int64_t most, int64_t rows, Cut columns) {
  constexpr int64_t kLeastRowsOfTask = 4;
  return {most, {rows}, {columns.size, rows < kLeastRowsOfTask * most ? columns.unit : columns.size}};
}

Tasks Tasks::in_pieces(Cut rows, Cut columns) const {
  Tasks tasks = *this;
  if (most_rows() > rows.size || largest_part(columns_, strip_count_) > columns.size)
    tasks.piece_ = {rows, columns};
  return tasks;
}

// The tasks that do not divide evenly go to the first strips, since the last may be narrow.
Tasks::Strip Tasks::strip(int64_t number) const {
  const auto first_task = [&](int64_t of) {
    return (of * (count_ / strip_count_)) + std::min(of, count_ % strip_count_);
  };
  return {kernels::Range{0, columns_.size}.part(number, strip_count_, columns_.unit),
          {first_task(number), first_task(number + 1)}};
}

int64_t Tasks::most_rows() const {
  int64_t most = 0;
  for (int64_t number = 0; number < strip_count_; ++number)
    most = std::max(most, largest_part(rows_, strip(number).tasks.size()));
  return most;
}

double Tasks::balance() const {
  int64_t largest = 1;
  for (int64_t number = 0; number < strip_count_; ++number) {
    const auto [columns, tasks] = strip(number);
    largest = std::max(largest, largest_part(rows_, tasks.size()) * columns.size());
  }
  return static_cast<double>(rows_.size * columns_.size) / static_cast<double>(count_ * largest);
}

Task Tasks::operator[](int64_t index) const {
  Strip found = strip(0);
  for (int64_t number = 1; found.tasks.end <= index; ++number) found = strip(number);
  return {index, kernels::Range{0, rows_.size}.part(index - found.tasks.begin, found.tasks.size(), rows_.unit),
          found.columns};
}

// The team keeps its size whatever the count, because OpenMP pays dearly for resizing it.
void Tasks::run(c10::function_ref<void(const Task&)> work) const {
  if (count_ == 1) return work({0, {0, rows_.size}, {0, columns_.size}});
  if (piece_) return run_in_pieces(piece_->front(), piece_->back(), work);
#pragma omp parallel for schedule(static, 1)
  for (int64_t index = 0; index < count_; ++index) work((*this)[index]);
}

void Tasks::run_in_pieces(Cut rows, Cut columns, c10::function_ref<void(const Task&)> work) const {
  struct alignas(64) Progress {
    std::atomic<int64_t> taken = 0;
  };
  kernels::note_taken(kernels::FastPath::SharesPieces);
  std::vector<Progress> progress(count_);
#pragma omp parallel for schedule(static, 1)
  for (int64_t index = 0; index < count_; ++index) {
    for (int64_t turn = 0; turn < count_; ++turn) {
      const Task task = (*this)[(index + turn) % count_];
      const int64_t down = ceil_div(task.rows.size(), rows.size);
      const int64_t across = ceil_div(task.columns.size(), columns.size);
      std::atomic<int64_t>& taken = progress[task.index].taken;
      for (int64_t piece = taken++; piece < down * across; piece = taken++)
        work({index, task.rows.part(piece / across, down, rows.unit),
              task.columns.part(piece % across, across, columns.unit)});
    }
  }
}

}  // namespace tracefold::runtime
