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
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void register_pass(PassInfo info) {
  const std::scoped_lock lock(registry().mutex);
  registry().passes.push_back(std::move(info));
}

std::vector<const PassInfo*> registered_passes() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<const PassInfo*> passes;
  for (const PassInfo& pass : registry().passes) passes.push_back(&pass);
  std::ranges::sort(passes, {}, [](const PassInfo* pass) { return std::tie(pass->stage, pass->name); });
  return passes;
}

const PassInfo& find_pass(std::string_view name) {
  const PassInfo* found = nullptr;
  std::vector<std::string> known;
  for (const PassInfo* pass : registered_passes()) {
    known.push_back(pass->name);
    if (pass->name.size() != name.size() || lowercase(pass->name) != lowercase(name)) continue;
    if (found != nullptr) fail("two passes are registered as {}; rename one", pass->name);
    found = pass;
  }
  if (found == nullptr) fail("unknown pass {}{}", quote(name), suggest(name, known));
  return *found;
}

}  // namespace tracefold
