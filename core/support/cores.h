#pragma once

#include <filesystem>
#include <optional>

namespace tracefold {

/// How many threads can run at once: the cores of the affinity mask, or fewer under a container's quota. The
/// variable TRACEFOLD_CORES overrides both.
int usable_cores();

/// The least CPU quota of this process's control groups and their parents, in cores, rounded up. `root` stands for
/// `/`.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

}  // namespace tracefold
