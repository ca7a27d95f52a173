#include <list>

#include "tests/support/fixtures.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class Joining : public DaemonTest {
 protected:
  void SetUp() override {
    start_daemon({"--workers", "2", "--stall-timeout", "1h"});
    write("include/value.h", define_value(1));
    write("include/last.h", "");
    write("k.cu", nvrtc_input(request_).source.text);
  }

  Launch rank(const std::string& output, const std::string& include = "include") const {
    return cachectl_launch(
        {"compile", "k.cu", "--arch", "sm_90", "--no-fallback", "-o", output, "--", "-I" + include});
  }

  // A compile that is held just before its end.
  std::unique_ptr<SteppedRequest> leader() const {
    auto held = std::make_unique<SteppedRequest>(socket(), request_);
    held->run_until_fetch("last.h");
    return held;
  }

  Request request_ =
      request_for("k.cu", value_kernel("#include <value.h>\n#include <last.h>"), {"-Iinclude"});
};

TEST_F(Joining, MakesOneCompileOfSixtyFourRanks) {
  const auto first = leader();
  std::list<Process> others;
  for (int index = 1; index < 64; ++index) others.emplace_back(rank(std::to_string(index)));
  wait_for_figure("waiting", 63);
  expect_direct(request_, must(first->finish()).output);
  for (Process& other : others) EXPECT_THAT(other.wait().out, HasSubstr("joined"));
  const std::string expected = direct(request_).cubin;
  for (int index = 1; index < 64; ++index) EXPECT_TRUE(read(std::to_string(index)) == expected);
  EXPECT_EQ(figure("compiles"), 1U);
  EXPECT_EQ(figure("joined"), 63U);
}

TEST_F(Joining, EndsAtTheFirstFileThatDiffers) {
  const auto first = leader();
  write("other/value.h", define_value(2));
  write("other/last.h", "");
  EXPECT_THAT(run(rank("out", "other")).out, HasSubstr("compiled"));
  EXPECT_TRUE(read("out") ==
              direct(request_for("k.cu", nvrtc_input(request_).source.text, {"-Iother"})).cubin);
  expect_direct(request_, must(first->finish()).output);
}

TEST_F(Joining, LetsAWaiterTakeOverFromAClientThatDied) {
  auto first = leader();
  Process waiter(rank("out"));
  wait_for_figure("waiting", 1);
  first.reset();
  EXPECT_THAT(waiter.wait().out, HasSubstr("compiled"));
  EXPECT_TRUE(read("out") == direct(request_).cubin);
}

TEST_F(Joining, LetsAWaiterTakeOverFromAClientThatIsStopped) {
  std::unique_ptr<SteppedRequest> first;
  ASSERT_TRUE(holds_with_some_limit([&](std::chrono::milliseconds limit) {
    restart_daemon({"--stall-timeout", format_duration(limit)});
    first = leader();
    return contains(run(rank("out")).out, "compiled");
  }));
  EXPECT_TRUE(read("out") == direct(request_).cubin);
  const Compiled resumed = must(first->finish());
  EXPECT_EQ(resumed.served, Served::hit);
  expect_direct(request_, resumed.output);
}

TEST_F(Joining, StopsACompileThatIsCancelled) {
  const auto first = leader();
  first->stream().send(first->id(), encode_cancel(first->id()));
  must(first->stream().transmit());
  wait_until("the worker is gone", [&] { return workers().empty(); });
  EXPECT_EQ(figure("entries"), 0U);
}

}  // namespace
}  // namespace kcache::testing
