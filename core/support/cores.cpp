#include <tracefold/core/support/cores.h>

#include <tracefold/core/support/error.h>

#include <omp.h>

#include <fstream>
#include <sstream>

namespace tracefold {
namespace {

namespace fs = std::filesystem;

// Version 2 has both numbers in one file, or "max". Version 1 has a file for each, and -1.
std::optional<int> quota_in(const fs::path& group, bool is_version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_version_2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional<int>((quota + period - 1) / period) : std::nullopt;
}

}  // namespace

// A container may see the host's name for its group, and have that group mounted as the root.
std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, name;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, name);) {
    if (!controllers.empty() && fmt::format(",{},", controllers).find(",cpu,") == std::string::npos) continue;
    const fs::path mount = root / "sys/fs/cgroup" / controllers;
    for (fs::path group = fs::path(name).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_in(mount / group, controllers.empty()))
        least = std::min(*quota, least.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return least;
}

// OpenMP knows the mask that it found, even if it has since bound this thread to one core of it.
int usable_cores() {
  if (const char* text =
          std::getenv("TRACEFOLD_CORES")) {  // NOLINT(concurrency-mt-unsafe): nothing of ours sets it.
    int cores = 0;
    if (!(std::istringstream(text) >> cores) || cores < 1) fail("TRACEFOLD_CORES must be a positive number");
    return cores;
  }
  static const std::optional<int> quota = cpu_quota();
  return std::min(omp_get_num_procs(), quota.value_or(INT32_MAX));
}

}  // namespace tracefold
