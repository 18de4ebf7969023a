// What stands in for the cpu target in a build without the runtime.
#include <tracefold/core/support/error.h>
#include <tracefold/driver/targets/backend.h>
#include <tracefold/profile.h>
#include <tracefold/serving.h>

namespace tracefold {

std::unique_ptr<Backend> make_cpu_backend(const RuntimeConfig& /*config*/) {
  fail("this build has no cpu target; use the portable target, or build with -DTRACEFOLD_RUNTIME=ON");
}

Counters counters(const torch::jit::Module& /*module*/) { return {}; }

Profile profile(torch::jit::Module& /*module*/, const Example& /*example*/, int /*calls*/) {
  fail("this build has no cpu target to profile; build with -DTRACEFOLD_RUNTIME=ON");
}

}  // namespace tracefold
