#include <tracefold/core/support/cores.h>
#include <tracefold/core/support/files.h>

#include <gtest/gtest.h>

namespace tracefold {
namespace {

std::optional<int> quota_with(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "tracefold_cgroups";
  std::filesystem::remove_all(root);
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text);
  }
  return cpu_quota(root);
}

TEST(Cores, TheLeastQuotaOfAGroupAndItsParentsCounts) {
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/pod/server\n"},
                        {"sys/fs/cgroup/pod/cpu.max", "250000 100000\n"},
                        {"sys/fs/cgroup/pod/server/cpu.max", "800000 100000\n"}}),
            3);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/unseen\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}}),
            1);
}

TEST(Cores, NoQuotaIsNoLimit) {
  EXPECT_EQ(quota_with({}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/cpu.max", "max 100000\n"}}), std::nullopt);
  EXPECT_EQ(quota_with({{"proc/self/cgroup", "1:cpu:/\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

}  // namespace
}  // namespace tracefold
