#include "tests/support/json_report.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

// The key of this compiler leaves out its one input, so a change of that input gives a stale hit.
constexpr const char* careless_compiler = R"(
import sys, kcache
def build():
    if sys.argv[1] == "fail":
        sys.exit("the build fails")
    return {"out": sys.argv[1].encode()}
for _ in range(2):
    print(kcache.get_or_build("mine", "key", build)["out"].decode(), end=" ")
)";

class Refreshing : public ReportTest {
 protected:
  Launch build_on(const TestBed& node, const std::string& input) const {
    Launch program = node.launch({fetched("python") + "/interpreter", "-c", careless_compiler, input});
    program.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
    program.environment["KCACHE_SCOPE"] = std::string(32, 's');
    return program;
  }
  std::string built_on(const TestBed& node, const std::string& input) const {
    return run(build_on(node, input)).out;
  }

  Json refresh(const Launch& program) { return summarize(program, finished_, {"--refresh"}); }
  Launch compiling(const Request& request) const { return nvrtc_user(direct_launch(request).command); }
  std::string code() const { return read("direct/out.cubin") + read("direct/out.ltoir"); }

  Finished finished_;
};

TEST_F(Refreshing, BuildsOnceReplacesTheEntryAndReportsTheDifference) {
  ASSERT_EQ(built_on(*this, "old"), "old old ");
  ASSERT_EQ(built_on(*this, "new"), "old old ");
  const Json summary = refresh(build_on(*this, "new"));
  EXPECT_EQ(finished_.out, "new new ");
  EXPECT_EQ(counts(summary), "1 hit, 1 missed, 0 bypassed");
  ASSERT_EQ(summary["differences"].size(), 1);
  EXPECT_EQ(summary["differences"][0]["tool"], "mine");
  EXPECT_THAT(summary["differences"][0]["message"], HasSubstr("the file \"out\""));
  restart_daemon();
  EXPECT_EQ(built_on(*this, "other"), "new new ");
  EXPECT_EQ(figure("entries"), 1);

  EXPECT_TRUE(refresh(build_on(*this, "new"))["differences"].empty());
  EXPECT_THAT(run(under_cache(build_on(*this, "newer"), {"--refresh"})).err,
              HasSubstr("mine: the new result differs from the stored one for out"));
}

TEST_F(Refreshing, RemovesAResultThatCanNoLongerBeBuilt) {
  ASSERT_EQ(built_on(*this, "old"), "old old ");
  EXPECT_EQ(run(under_cache(build_on(*this, "fail"), {"--refresh"})).status, 1);
  wait_for_figure("entries", 0);
  EXPECT_EQ(built_on(*this, "new"), "new new ");
}

TEST_F(Refreshing, ReplacesTheClustersEntryAndLeavesOtherNodesTheirCopies) {
  const RedisServer server(*this);
  const Strings flags = cluster_flags(*this, server) + Strings{"--cluster-timeout", "30s"};
  restart_daemon(flags);
  ASSERT_EQ(built_on(*this, "old"), "old old ");
  wait_for_figure("cluster_published", 1);

  TestBed empty;
  empty.start_daemon(flags);
  EXPECT_EQ(refresh(build_on(empty, "new"))["differences"].size(), 1);
  empty.wait_for_figure("cluster_published", 1);
  TestBed later;
  later.start_daemon(flags);
  EXPECT_EQ(built_on(later, "other"), "new new ");
  EXPECT_EQ(built_on(*this, "other"), "old old ");
}

TEST_F(Refreshing, HidesTheEntryOfABundle) {
  ASSERT_EQ(built_on(*this, "old"), "old old ");
  ASSERT_EQ(cachectl({"export", "all.bundle"}).status, 0);
  TestBed node;
  node.start_daemon({"--bundle", path("all.bundle")});
  ASSERT_EQ(built_on(node, "new"), "old old ");
  EXPECT_EQ(refresh(build_on(node, "new"))["differences"].size(), 1);
  node.stop_daemon(SIGTERM);
  node.start_daemon({"--bundle", path("all.bundle")});
  EXPECT_EQ(built_on(node, "other"), "new new ");
}

TEST_F(Refreshing, CompilesAgainAndTakesNoNameThatNvrtcVariesForADifference) {
  const std::string varying = R"(
      namespace { __device__ int counter; }
      template <class T> __global__ void count(T* x) { *x = counter++; }
      template __global__ void count(int*);)";
  for (const Strings& options : {Strings{}, {"-G"}, {"-rdc=true"}, {"-dlto"}, {"-Xptxas=-v"}}) {
    const Launch program = compiling(request_for("count.cu", varying, options));
    ASSERT_EQ(counts(summarize(program, finished_)), "0 hit, 1 missed, 0 bypassed");
    const std::string first = code();
    const Json summary = refresh(program);
    const std::string second = code();
    EXPECT_EQ(counts(summary), "0 hit, 1 missed, 0 bypassed");
    EXPECT_EQ(summary["differences"], Json::array()) << ::testing::PrintToString(options);
    // The process id in the names shows which compile a result is from.
    EXPECT_TRUE(second != first);
    EXPECT_EQ(counts(summarize(program, finished_)), "1 hit, 0 missed, 0 bypassed");
    EXPECT_TRUE(code() == second);
  }
  EXPECT_EQ(figure("entries"), 5);
}

TEST_F(Refreshing, CoversTheCommandsThatCompile) {
  write("a.cu", "__global__ void a() {}");
  write("kernels.toml", "[[kernel]]\nfile = \"a.cu\"\n[[link]]\ninputs = [\"a.cu\"]\n");
  const std::pair<Strings, int> commands[] = {
      {{"compile", "a.cu"}, 1}, {{"link", "a.cu"}, 2}, {{"warm", "kernels.toml", "--driver", "any"}, 3}};
  for (const auto& [arguments, requests] : commands) {
    const Launch command = launch(Strings{built("cachectl")} + arguments + Strings{"--arch", "sm_90"});
    ASSERT_EQ(run(command).status, 0);
    EXPECT_EQ(counts(refresh(command)), "0 hit, " + std::to_string(requests) + " missed, 0 bypassed");
  }
}

TEST_F(Refreshing, ReplacesAnEntryThatIsForAnyDriver) {
  Request request = numbered(1);
  request.driver = any_driver;
  const Compiled stored = compile(request);
  request.driver = "13.0";
  setenv("KCACHE_REFRESH", "a name", 1);
  const Compiled again = compile(request);
  EXPECT_EQ(compile(request).served, Served::hit);
  unsetenv("KCACHE_REFRESH");
  EXPECT_EQ(again.served, Served::compiled);
  EXPECT_EQ(again.key, stored.key);
  EXPECT_EQ(again.difference, "");
}

}  // namespace
}  // namespace kcache::testing
