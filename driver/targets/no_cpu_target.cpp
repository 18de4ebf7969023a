// What stands in for the cpu target in a build without the runtime.
#include <tracefold/core/support/error.h>
#include <tracefold/driver/targets/cpu_target.h>
#include <tracefold/profile.h>
#include <tracefold/serving.h>

namespace tracefold {

void compile_parts(Graph& /*graph*/, const RuntimeConfig& /*config*/, Report& /*report*/) {
  fail("this build has no cpu target; use the portable target, or build with -DTRACEFOLD_RUNTIME=ON");
}

Counters counters(const torch::jit::Module& /*module*/) { return {}; }

Profile profile(torch::jit::Module& /*module*/, const Example& /*example*/, int /*calls*/) {
  fail("this build has no cpu target to profile; build with -DTRACEFOLD_RUNTIME=ON");
}

}  // namespace tracefold
