// What stands in for the cpu folder in a build without the runtime.
#include <tracefold/core/support/error.h>
#include <tracefold/profile.h>
#include <tracefold/serving.h>

#include "whole_graph.h"

namespace tracefold {

std::vector<GraphText> programs_in(const c10::IValue& /*attribute*/) { return {}; }

Counters counters(const torch::jit::Module& /*module*/) { return {}; }

Profile profile(torch::jit::Module& /*module*/, const Example& /*example*/, int /*calls*/) {
  fail("this build has no cpu target to profile; build with -DTRACEFOLD_RUNTIME=ON");
}

}  // namespace tracefold
