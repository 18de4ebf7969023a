// What callers share. ./dev races runs this file under ThreadSanitizer.

#include <tracefold/runtime/plan/arena_pool.h>
#include <tracefold/runtime/plan/plan_cache.h>

#include <gtest/gtest.h>

#include <functional>
#include <future>
#include <span>
#include <thread>

namespace tracefold::runtime {
namespace {

constexpr int kThreads = 8;
constexpr int kCalls = 2000;

auto maker_of(int64_t plan) {
  return [plan] { return std::make_shared<const int64_t>(plan); };
}

std::shared_ptr<const int64_t> find_or_make(PlanCache<int64_t>& cache, const std::vector<int64_t>& key,
                                            const auto& make) {
  if (auto known = cache.find(key)) return known;
  std::shared_ptr<const int64_t> plan = make();
  cache.keep(key, plan);
  return plan;
}

void on_many_threads(const std::function<void(int thread, int call)>& work) {
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&work, thread] {
      for (int call = 0; call < kCalls; ++call) work(thread, call);
    });
  }
}

TEST(PlanCache, DropsThePlanThatWasUsedLongestAgo) {
  PlanCache<int64_t> cache(2);
  for (const int64_t key : {1, 2, 1, 3}) find_or_make(cache, {key}, maker_of(key));
  EXPECT_EQ(*find_or_make(cache, {1}, maker_of(-1)), 1);
  EXPECT_EQ(*find_or_make(cache, {2}, maker_of(-1)), -1);
  EXPECT_EQ(cache.counts().held, 2);
  EXPECT_EQ(cache.counts().made, 4);
  EXPECT_EQ(cache.counts().hits, 2);
}

TEST(PlanCache, ReplacesThePlanOfAKey) {
  PlanCache<int64_t> cache(4);
  for (const int64_t plan : {1, 2}) cache.keep({7}, maker_of(plan)());
  EXPECT_EQ(*cache.find(std::vector<int64_t>{7}), 2);
  EXPECT_EQ(cache.counts().held, 1);
}

TEST(PlanCache, GivesEachOfManyCallersItsOwnPlan) {
  PlanCache<int64_t> cache(5);
  on_many_threads([&](int thread, int call) {
    const int64_t key = (thread * call) % 11;
    EXPECT_EQ(*find_or_make(cache, {key}, maker_of(key)), key);
    EXPECT_LE(cache.counts().held, 5);
  });
  EXPECT_EQ(cache.counts().made + cache.counts().hits, kThreads * kCalls);
}

TEST(ArenaPool, KeepsOneArenaForOneCallerWhateverTheSizes) {
  ArenaPool pool(10'000);
  for (const size_t size : {100, 3000, 200, 20'000, 2000}) pool.give_back(pool.take(size));
  EXPECT_EQ(pool.kept_bytes(), 3000);
}

TEST(ArenaPool, GrowsByDoublingAndKeepsTheContents) {
  ArenaPool pool(1 << 20);
  Pages arena = pool.take(1000);
  arena.data()[999] = std::byte{7};
  arena = pool.grow(std::move(arena), 1001, 1000);
  EXPECT_EQ(arena.size(), 2000);
  EXPECT_EQ(arena.data()[999], std::byte{7});
}

TEST(ArenaPool, CountsWhatIsSetAsideAgainstItsLimit) {
  ArenaPool pool(10'000);
  pool.give_back(pool.take(6000));
  std::shared_ptr<void> aside = pool.set_aside(5000);
  EXPECT_EQ(pool.kept_bytes(), 5000);
  aside.reset();
  EXPECT_EQ(pool.kept_bytes(), 0);
}

TEST(ArenaPool, LendsEachArenaToOneCallerAndKeepsToItsLimit) {
  ArenaPool pool(10'000);
  on_many_threads([&](int thread, int call) {
    Pages arena = pool.take(1 + ((thread * call) % 4000));
    const std::span bytes(arena.data(), arena.size());
    std::ranges::fill(bytes, static_cast<std::byte>(thread));
    std::this_thread::yield();
    EXPECT_EQ(std::ranges::count(bytes, static_cast<std::byte>(thread)), std::ssize(bytes));
    const std::shared_ptr<void> aside = pool.set_aside(call % 100);
    pool.give_back(std::move(arena));
    EXPECT_LE(pool.kept_bytes(), 10'000);
  });
}

}  // namespace
}  // namespace tracefold::runtime
