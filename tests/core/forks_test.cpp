#include <tracefold/core/support/forks.h>

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <latch>
#include <thread>

namespace tracefold {
namespace {

TEST(ForkSafeLock, IsNeverInheritedHeld) {
  std::mutex mutex;
  std::latch is_held(1);
  const std::jthread holder([&] {
    const ForkSafeLock lock(mutex);
    is_held.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  });
  is_held.wait();
  const pid_t child = fork();
  if (child == 0) {
    const ForkBarrier barrier;
    _exit(mutex.try_lock() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tracefold
