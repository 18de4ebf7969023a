// A forked process has none of its parent's threads. LLVM's OpenMP knows that, but GNU's would wait for them for
// ever, in our steps and in ATen's alike. So before a fork it is told to let them go; both processes start new
// ones.
#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

namespace tracefold::runtime {
namespace {

using Pause = int (*)(int kind);
constexpr int kSoftPause = 1;

// GNU's has it since version 9.
Pause find_pause() { return reinterpret_cast<Pause>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all")); }

int watch_forks() {
  if (dlsym(RTLD_DEFAULT, "kmp_get_blocktime") != nullptr) return 0;
  static const Pause pause = find_pause();
  if (pause == nullptr) return pthread_atfork(nullptr, nullptr, [] { omp_set_num_threads(1); });
  return pthread_atfork([] { pause(kSoftPause); }, nullptr, nullptr);
}

[[maybe_unused]] const int kWatching = watch_forks();

}  // namespace
}  // namespace tracefold::runtime
