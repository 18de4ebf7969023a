#include <tracefold/core/support/forks.h>

#include <pthread.h>

namespace tracefold {
namespace {

// Barriers read it, and a fork writes it. It prefers readers, so they may nest.
pthread_rwlock_t& gate() {
  static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
  return lock;
}

// The child's thread has another id than the one that locked, so it cannot unlock.
[[maybe_unused]] const int kWatchingForks =
    pthread_atfork([] { pthread_rwlock_wrlock(&gate()); }, [] { pthread_rwlock_unlock(&gate()); },
                   [] { pthread_rwlock_init(&gate(), nullptr); });

}  // namespace

ForkBarrier::ForkBarrier() { pthread_rwlock_rdlock(&gate()); }

ForkBarrier::~ForkBarrier() { pthread_rwlock_unlock(&gate()); }

}  // namespace tracefold
