#include <tracefold/runtime/plan/tasks.h>

namespace tracefold::runtime {
namespace {

using kernels::ceil_div;

int64_t units(Cut cut) { return std::max<int64_t>(ceil_div(cut.size, cut.unit), 1); }
int64_t largest_part(Cut cut, int64_t parts) { return std::min(cut.size, ceil_div(units(cut), parts) * cut.unit); }

}  // namespace

// The grid whose largest task is cheapest. One that leaves threads idle must be clearly better. Of equals, the one
// that cuts rows wins, since rows are contiguous.
Tasks::Tasks(int64_t most, Cut rows, Cut columns, int64_t cost_of_edge) : rows_(rows), columns_(columns) {
  constexpr double kPriceOfIdling = 1.5;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t down = std::min(most, units(rows)); down > 0; --down) {
    const int64_t across = std::min(most / down, units(columns));
    const int64_t height = largest_part(rows, down);
    const int64_t width = largest_part(columns, across);
    const double cost = static_cast<double>((height * width) + (cost_of_edge * (height + width))) *
                        (down * across < most ? kPriceOfIdling : 1);
    if (cost < least) std::tie(row_parts_, column_parts_, least) = std::tuple(down, across, cost);
  }
}

Tasks Tasks::by_rows(int64_t most, int64_t rows, Cut columns) {
  constexpr int64_t kLeastRowsOfTask = 4;
  return {most, {rows}, {columns.size, rows < kLeastRowsOfTask * most ? columns.unit : columns.size}};
}

int64_t Tasks::most_rows() const { return largest_part(rows_, row_parts_); }

double Tasks::balance() const {
  return static_cast<double>(rows_.size * columns_.size) /
         static_cast<double>(count() * most_rows() * largest_part(columns_, column_parts_));
}

Task Tasks::operator[](int64_t index) const {
  return {index, kernels::Range{0, rows_.size}.part(index % row_parts_, row_parts_, rows_.unit),
          kernels::Range{0, columns_.size}.part(index / row_parts_, column_parts_, columns_.unit)};
}

// The team keeps its size whatever the count, because OpenMP pays dearly for resizing it.
void Tasks::run(c10::function_ref<void(const Task&)> work) const {
  const int64_t tasks = count();
  if (tasks == 1) return work({0, {0, rows_.size}, {0, columns_.size}});
#pragma omp parallel for schedule(static, 1)
  for (int64_t index = 0; index < tasks; ++index) work((*this)[index]);
}

}  // namespace tracefold::runtime
