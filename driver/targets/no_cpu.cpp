// What stands in for the cpu target in a build without the runtime.
#include <tracefold/core/support/error.h>
#include <tracefold/driver/targets/backend.h>

namespace tracefold {

std::unique_ptr<Backend> make_cpu_backend(const RuntimeConfig& /*config*/) {
  fail("this build has no cpu target; use the portable target, or build with -DTRACEFOLD_RUNTIME=ON");
}

}  // namespace tracefold
