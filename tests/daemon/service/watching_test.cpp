#include <sstream>

#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

using ::testing::ContainsRegex;

class Watching : public ReportTest {
 protected:
  // Returns the lines of the daemon's log that have this text.
  Strings logged(const std::string& text) {
    Strings found;
    std::istringstream log(daemon().err());
    for (std::string line; std::getline(log, line);) {
      if (contains(line, text)) found.push_back(line);
    }
    return found;
  }

  static Request too_large(const std::string& name) { return request_for(name, std::string(2000, ' ')); }

  const std::string own_uid_ = "uid=" + std::to_string(geteuid());
};

TEST_F(Watching, CountersSurviveARestartUntilTheyAreSetToZero) {
  for (int turn = 0; turn < 3; ++turn) compile(numbered(1));
  const Json before = report({"stats"});
  stop_daemon(SIGTERM);
  start_daemon();
  EXPECT_EQ(report({"stats"})["since_unix_seconds"], before["since_unix_seconds"]);
  compile(numbered(1));
  const Json after = report({"stats"});
  EXPECT_EQ(after["hits"], 3);
  EXPECT_EQ(after["misses"], 1);
  EXPECT_EQ(after["users"][0]["hits"], 3);

  EXPECT_EQ(report({"stats", "--zero"})["hits"], 0);
  stop_daemon(SIGTERM);
  start_daemon();
  EXPECT_EQ(figure("misses"), 0U);
  EXPECT_EQ(figure("entries"), 1U);
}

TEST_F(Watching, TopShowsWhatCompilesQueuesWaitsAndHitsAndOnlyToItsOwner) {
  SKIP_UNLESS_ROOT();
  restart_daemon({"--workers", "1", "--stall-timeout", "1h"});
  const Request warm = request_for("warm\x1b[2J.cu", "");
  for (int turn = 0; turn < 2; ++turn) compile(warm);
  wait_for_figure("running", 0);
  const auto begin = [&](const Request& request, const char* state) {
    auto open = std::make_unique<SteppedRequest>(socket(), request);
    must(open->stream().transmit());
    wait_for_figure(state, 1);
    return open;
  };
  const Request slow = request_for("slow.cu", "#include \"" + write("held.h", "") + "\"\n");
  const auto compiling = begin(slow, "running");
  const auto waiting = begin(slow, "waiting");
  const auto queued = begin(numbered(1), "queued");

  const Strings top{"top", "--interval", "100ms"};
  const std::string text = cachectl(top).out;
  const std::string whose = " [^\n]* root +" + std::to_string(getpid()) + " +NVRTC +";
  EXPECT_THAT(text, HasSubstr("1 of 1 workers compiling, 1 queued, 1 waiting"));
  EXPECT_THAT(text, ContainsRegex("compiling" + whose + "slow.cu\nqueued" + whose + "k.cu\nwaiting" + whose +
                                  "slow.cu\nhit" + whose + "warm.x1b"));
  EXPECT_EQ(report(top)["users"][0]["queued"], 1);

  const Json others = json_report(as_user(4001, top));
  EXPECT_EQ(others["queued"], 1);
  for (const char* part : {"users", "requests", "hits"}) EXPECT_EQ(others[part], Json::array()) << part;
  expect_refusal(as_user(4001, {"stats", "--zero"}), 1, "set the counters to zero");
  expect_refusal({"top", "--interval", "0"}, 2, "--interval");
}

TEST_F(Watching, TopShowsAKernelInPlaceOfAMadeUpName) {
  restart_daemon({"--stall-timeout", "1h"});
  const std::string name = "/tmp/tmpa1b2/" + std::string(40, 'f') + ".cubin.cu";
  for (int turn = 0; turn < 2; ++turn) compile(request_for(name, "__global__\nvoid served() {}"));
  wait_for_figure("running", 0);
  SteppedRequest open(socket(), request_for(name, "#include \"" + write("held.h", "") +
                                                      "\"\n__global__ void held(int* x) {}"));
  must(open.stream().transmit());
  wait_for_figure("running", 1);
  EXPECT_THAT(cachectl({"top", "--interval", "100ms"}).out,
              ContainsRegex("NVRTC +held\nhit [^\n]*NVRTC +served\n"));
}

TEST_F(Watching, TheLogNamesDeclinesAtABoundedRateAndLeavesOutSuccesses) {
  restart_daemon({"--max-source-size", "1K"});
  compile(numbered(1));
  constexpr size_t declines = 300;
  for (size_t turn = 0; turn < declines; ++turn) EXPECT_FALSE(try_compile(too_large("large.cu")));
  stop_daemon(SIGTERM);
  const Strings lines = logged("declined " + own_uid_);
  ASSERT_THAT(lines.size(), ::testing::AllOf(::testing::Ge(10U), ::testing::Le(30U)));
  EXPECT_THAT(lines[0], ContainsRegex("name=\"large.cu\" .*max-source-size is 1 KiB"));
  size_t left_out = 0;
  for (const std::string& line : logged(" more requests were not logged"))
    left_out += std::stoul(line.substr(line.rfind(' ', line.find(" more requests") - 1)));
  EXPECT_EQ(lines.size() + left_out, declines);
  EXPECT_THAT(logged("k.cu"), ::testing::IsEmpty());
}

TEST_F(Watching, TheLogCanHaveEveryRequestAndNoUserCanForgeALine) {
  restart_daemon({"--config", write("c.toml", "log_requests = true")});
  Request request = numbered(1);
  request.name = "a\" uid=7\nhit uid=7\r\x1b[2J\xc2\x9b\xff.cu\\";
  for (int turn = 0; turn < 41; ++turn) compile(request);
  request.arch = request.name;
  EXPECT_FALSE(try_compile(request));
  stop_daemon(SIGTERM);
  EXPECT_EQ(logged("compiled " + own_uid_).size(), 1U);
  EXPECT_EQ(logged("hit " + own_uid_).size(), 40U);
  const Strings forged = logged("uid=7");
  ASSERT_EQ(forged.size(), 42U);
  EXPECT_THAT(forged[0], HasSubstr(".cu\\x5c\" ms="));
  for (const std::string& line : forged) {
    EXPECT_THAT(line, ContainsRegex(own_uid_ + " pid=[0-9]+ tool=\"[^\"]*\" name=\"[^\"]*\" ms="));
    EXPECT_TRUE(std::ranges::all_of(line, [](char letter) { return letter >= ' ' && letter <= '~'; }))
        << line;
  }
}

}  // namespace
}  // namespace kcache::testing
