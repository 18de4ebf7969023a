#include <tracefold/core/pass/registry.h>

#include <tracefold/core/support/strings.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <tuple>

namespace tracefold {
namespace {

struct Registry {
  std::mutex mutex;
  std::deque<PassInfo> passes;
  std::string foreign_version;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

// Patches of one release keep its binary interface.
std::string_view release_of(std::string_view version) { return version.substr(0, version.rfind('.')); }

std::vector<const PassInfo*> unsorted_passes() {
  const std::scoped_lock lock(registry().mutex);
  if (!registry().foreign_version.empty()) {
    fail("a plug-in was built for tracefold {}, and this is {}; build it again with these headers",
         registry().foreign_version, kVersion);
  }
  std::vector<const PassInfo*> passes(registry().passes.size());
  std::ranges::transform(registry().passes, passes.begin(), [](const PassInfo& pass) { return &pass; });
  return passes;
}

}  // namespace

// Another release may lay `info` out differently, so it is not read then.
void register_pass(const PassInfo& info, std::string_view built_for) {
  const std::scoped_lock lock(registry().mutex);
  if (release_of(built_for) == release_of(kVersion)) {
    registry().passes.push_back(info);
  } else {
    registry().foreign_version = built_for;
  }
}

std::vector<const PassInfo*> registered_passes() {
  std::vector<const PassInfo*> passes = unsorted_passes();
  std::ranges::sort(passes, {}, [](const PassInfo* pass) { return std::tie(pass->stage, pass->name); });
  return passes;
}

const PassInfo& find_pass(std::string_view name) {
  const PassInfo* found = nullptr;
  for (const PassInfo* pass : unsorted_passes()) {
    if (pass->name.size() != name.size() || lowercase(pass->name) != lowercase(name)) continue;
    if (found != nullptr) fail("two passes are registered as {}; rename one", pass->name);
    found = pass;
  }
  if (found != nullptr) return *found;
  std::vector<std::string> known;
  for (const PassInfo* pass : registered_passes()) known.push_back(pass->name);
  fail("unknown pass {}{}", quote(name), suggest(name, known));
}

}  // namespace tracefold
