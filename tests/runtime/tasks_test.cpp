#include <tracefold/runtime/plan/tasks.h>

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>

namespace tracefold::runtime {
namespace {

void expect_to_cover_once(const Tasks& tasks, int64_t rows, int64_t columns) {
  std::vector<std::atomic<int>> visits(rows * columns);
  std::vector<std::atomic<int>> users(tasks.count());
  tasks.run([&](const Task& task) {
    EXPECT_EQ(++users.at(task.index), 1);
    for (int64_t row = task.rows.begin; row < task.rows.end; ++row) {
      for (int64_t column = task.columns.begin; column < task.columns.end; ++column)
        ++visits.at((row * columns) + column);
    }
    --users.at(task.index);
  });
  EXPECT_EQ(std::ranges::count(visits, 1, [](const std::atomic<int>& count) { return count.load(); }),
            rows * columns);
}

TEST(Tasks, CoverASmallMapOnceWithManyOfEqualSize) {
  for (const auto [threads, columns] :
       {std::pair<int64_t, int64_t>{16, 2048}, {64, 2048}, {16, 160}, {16, 320}, {16, 1280}}) {
    const Tasks tasks(threads, {49}, {columns, 64}, 16);
    EXPECT_EQ(tasks.count(), threads);
    EXPECT_GT(tasks.balance(), columns == 2048 ? 0.85 : 0.75) << columns;
    expect_to_cover_once(tasks, 49, columns);
  }
}

TEST(Tasks, PiecesCoverAllOnceAndKeepToTheirUnits) {
  for (const int64_t threads : {2, 3, 7}) {
    const Tasks tasks = Tasks(threads, {205}, {1000, 64}, 16).in_pieces({12, 6}, {256, 128});
    expect_to_cover_once(tasks, 205, 1000);
    tasks.run([](const Task& piece) {
      EXPECT_TRUE(piece.rows.size() > 0 && piece.rows.size() <= 12);
      EXPECT_TRUE(piece.columns.size() > 0 && piece.columns.size() <= 256);
      EXPECT_EQ(piece.columns.begin % 64, 0);
    });
  }
}

TEST(Tasks, AThreadThatIsHeldUpLosesItsPiecesToAnother) {
  constexpr int64_t kRows = 10;
  const int threads_before = at::get_num_threads();
  at::set_num_threads(2);
  std::atomic<int64_t> done = 0;
  std::promise<void> all_others;
  const std::future<void> have_run = all_others.get_future();
  Tasks(2, {kRows}).in_pieces({}, {}).run([&](const Task& piece) {
    if (piece.rows.begin == 0) {
      EXPECT_EQ(have_run.wait_for(std::chrono::minutes(1)), std::future_status::ready);
    } else if (++done == kRows - 1) {
      all_others.set_value();
    }
  });
  at::set_num_threads(threads_before);
}

}  // namespace
}  // namespace tracefold::runtime
