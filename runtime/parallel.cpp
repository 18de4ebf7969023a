#include <tracefold/runtime/parallel.h>

namespace tracefold::runtime {

// The team keeps its size whatever the count, because OpenMP pays dearly for resizing it.
void parallel(int64_t count, c10::function_ref<void(int64_t)> task) {
  if (count == 1) return task(0);
#pragma omp parallel for schedule(static, 1)
  for (int64_t index = 0; index < count; ++index) task(index);
}

}  // namespace tracefold::runtime
