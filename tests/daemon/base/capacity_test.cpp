#include "daemon/base/capacity.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

TEST(Capacities, FollowEveryCgroupAbove) {
  const Scratch groups;
  groups.write("a/cpu.max", "250000 100000\n");
  groups.write("a/b/cpu.max", "max 100000\n");
  groups.write("a/b/memory.max", "1000\n");
  groups.write("cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  groups.write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  groups.write("memory/job/memory.limit_in_bytes", "2000\n");
  const auto within = [&](const char* membership) {
    const Capacity capacity = within_cgroups({64, 5000}, membership, groups.root());
    return std::to_string(capacity.cores) + " " + std::to_string(capacity.memory);
  };
  EXPECT_EQ(within("0::/a/b\n"), "3 1000");
  EXPECT_EQ(within("4:cpu,cpuacct:/elsewhere\n3:memory:/job\n"), "1 2000");
  EXPECT_EQ(within("0::/\n"), "64 5000");
  groups.write("a/pids.max", "30\n");
  groups.write("a/b/pids.max", "max\n");
  groups.write("pids/job/pids.max", "40\n");
  EXPECT_EQ(within_cgroups({}, "0::/a/b\n", groups.root()).processes, 30U);
  EXPECT_EQ(within_cgroups({}, "5:pids:/job\n", groups.root()).processes, 40U);
}

}  // namespace
}  // namespace kcache::testing
