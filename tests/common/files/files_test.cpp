#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/magic.h>

#include "common/files/file_observer.hpp"
#include "common/files/include_lines.hpp"
#include "common/files/path_map.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

TEST(PathMaps, TellWhatStaysInsideARequestsFolders) {
  PathMap paths;
  const std::string stand_in = paths.hide("i0", "/project/include");
  EXPECT_EQ(paths.to_real(stand_in + "/a/../b.h"), "/project/include/a/../b.h");
  EXPECT_TRUE(paths.is_inside(stand_in + "/a/../b.h"));
  for (const std::string& outside : {stand_in + "/../b.h", std::string("/etc/b.h"), std::string("../b.h")}) {
    EXPECT_FALSE(paths.is_inside(outside)) << outside;
  }
}

TEST(Signatures, AreNotTrustedWhereAFileCouldChangeUnseen) {
  constexpr uint64_t second = 1'000'000'000;
  constexpr uint64_t now = 1'800'000'000 * second;
  // A kernel before 6.8 gives a mount's id out again, and a later one does not.
  constexpr uint64_t reused_mount = 30;
  const auto unsettled = [](uint64_t ctime, uint64_t file_system, uint64_t mount = uint64_t{1} << 32) {
    return is_unsettled({mount, 0, 0, 0, 0, ctime}, file_system, now);
  };
  EXPECT_TRUE(unsettled(now - 3 * second, EXT4_SUPER_MAGIC, reused_mount));
  EXPECT_TRUE(unsettled(now - 3 * second + 1, EROFS_SUPER_MAGIC_V1, reused_mount));
  EXPECT_FALSE(unsettled(now - 3 * second + 1, EROFS_SUPER_MAGIC_V1));
  EXPECT_FALSE(unsettled(now - 3 * second + 1, EXT4_SUPER_MAGIC, reused_mount));
  EXPECT_FALSE(unsettled(now - 3 * second, EXT4_SUPER_MAGIC));
  EXPECT_FALSE(unsettled(now - 3 * second + 1, NFS_SUPER_MAGIC));
  EXPECT_TRUE(unsettled(now - 3 * second, NFS_SUPER_MAGIC));
  EXPECT_TRUE(unsettled(now - 3 * second + 1, TMPFS_MAGIC));
  EXPECT_TRUE(unsettled(now - second, EXT4_SUPER_MAGIC));
  EXPECT_TRUE(unsettled(second, EXT4_SUPER_MAGIC));
}

TEST(IncludeLines, AreFoundInBothForms) {
  const auto lines =
      include_lines("# include <a.h>\n#include MACRO\n#include\t\"b/c.h\"\n#include <open\n", 10);
  ASSERT_EQ(lines.size(), 2U);
  EXPECT_TRUE(lines[0].name == "a.h" && !lines[0].quoted);
  EXPECT_TRUE(lines[1].name == "b/c.h" && lines[1].quoted);
}

}  // namespace
}  // namespace kcache::testing
