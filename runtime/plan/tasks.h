#pragma once

#include <tracefold/runtime/kernels/kernels.h>

#include <c10/util/FunctionRef.h>

#include <optional>

namespace tracefold::runtime {

/// An axis along which work can be cut, at multiples of `unit`.
struct Cut {
  int64_t size = 1;
  int64_t unit = 1;
};

/// The `cost_of_edge` of a matrix product.
inline constexpr int64_t kCostOfLoad = 16;

struct Task {
  int64_t index = 0;  ///< No two that run at once have the same, so it can choose their scratch memory.
  kernels::Range rows;
  kernels::Range columns;
};

/// Calls `visit(index, rows)` for each matrix of this height that has some of the rows, which are counted over all.
void for_each_matrix(kernels::Range rows, int64_t height, const auto& visit) {
  for (int64_t index = rows.begin / height; index * height < rows.end; ++index)
    visit(index, kernels::Range{std::max<int64_t>(rows.begin - (index * height), 0),
                                std::min(rows.end - (index * height), height)});
}

/// A step's work, as tasks over two axes: strips of columns, each cut into runs of rows. Each element belongs to
/// one task, and is computed in the same way whichever that is, so results do not depend on the number of threads.
class Tasks {
 public:
  Tasks() = default;
  /// At most `most` tasks. Besides its elements, a task pays `cost_of_edge` for each of its rows and columns, as a
  /// product does for bringing its operands into the cache.
  Tasks(int64_t most, Cut rows, Cut columns = {}, int64_t cost_of_edge = 0);

  /// For kernels that like long rows: the columns are cut only if the rows are too few to share evenly.
  static Tasks by_rows(int64_t most, int64_t rows, Cut columns);

  /// The same tasks, each run in pieces of at most about these sizes. A thread that has finished its own then takes
  /// pieces of the others', since cores that a host shares out, or of different kinds, differ in speed.
  Tasks in_pieces(Cut rows, Cut columns) const;

  int64_t count() const { return count_; }
  int64_t most_rows() const;
  /// The mean size of a task over the largest.
  double balance() const;

  /// On ATen's intra-op threads. A task must not throw.
  void run(c10::function_ref<void(const Task&)> work) const;

 private:
  // Neighbouring columns, whose rows are cut among these tasks.
  struct Strip {
    kernels::Range columns;
    kernels::Range tasks;
  };

  Strip strip(int64_t number) const;
  Task operator[](int64_t index) const;
  void run_in_pieces(Cut rows, Cut columns, c10::function_ref<void(const Task&)> work) const;

  Cut rows_;
  Cut columns_;
  std::optional<std::array<Cut, 2>> piece_;
  int64_t strip_count_ = 1;
  int64_t count_ = 1;
};

}  // namespace tracefold::runtime
