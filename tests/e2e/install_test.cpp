#include "common/text.hpp"
#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class Installation : public BedTest {
 protected:
  // Installed in one place, and then moved.
  void SetUp() override {
    const Finished installed = run({{KCACHE_CMAKE, "--install", built(".."), "--prefix", path("first")}});
    ASSERT_EQ(installed.status, 0) << installed.err;
    fs::rename("first", "a prefix");
  }
};

TEST_F(Installation, WorksFromAnyPrefixWithItsOwnPrograms) {
  Launch daemon = daemon_launch();
  daemon.command[0] = path("a prefix/bin/kcached");
  start_daemon(daemon);
  Launch command =
      cachectl_launch({"compile", sample("saxpy.cu"), "--arch", "sm_90", "--no-fallback", "-o", "out"});
  command.command[0] = path("a prefix/bin/cachectl");
  EXPECT_EQ(run(command).status, 0);
  EXPECT_TRUE(read("out") == direct(request_for_file(sample("saxpy.cu"))).cubin);
  const pid_t parent = children_of(this->daemon().pid()).at(0);
  EXPECT_THAT(fs::read_symlink("/proc/" + std::to_string(parent) + "/exe").string(),
              HasSubstr(path("a prefix")));
}

TEST_F(Installation, NeverRefersToTheBuildFolder) {
  const std::string build = fs::canonical(built(".."));
  for (const auto& file : fs::recursive_directory_iterator("a prefix")) {
    if (!file.is_regular_file()) continue;
    EXPECT_FALSE(contains(must(read_file(file.path())), build + "/lib")) << file.path();
    EXPECT_FALSE(contains(must(read_file(file.path())), build + "/bin")) << file.path();
  }
}

}  // namespace
}  // namespace kcache::testing
