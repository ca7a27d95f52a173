#include <sys/resource.h>

#include <fstream>
#include <future>

#include "tests/support/fixtures.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class Workers : public BedTest {
 protected:
  // Plain NVRTC compiles it, in some hundreds of megabytes.
  static Request hungry(int value) {
    return request_for("hungry.cu", value_kernel(define_value(value) + "__device__ int table[] = {" +
                                                 repeated("1,", 600'000) + "};"));
  }

  static std::string repeated(const std::string& text, int count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
  }

  Request small_ = request_for_file(sample("saxpy.cu"));
  Request held_ = request_for("held.cu", value_kernel("#include \"value.h\""), {"-I."});
  std::string header_ = write("value.h", define_value(1));
};

TEST_F(Workers, ThatAreAllBusyDoNotHoldUpHits) {
  start_daemon({"--workers", "1", "--worker-nice", "10"});
  compile(small_);
  SteppedRequest endless(socket(), endless_request());
  must(endless.stream().transmit());
  wait_for_figure("compiles", 2);
  SteppedRequest queued(socket(), held_);
  must(queued.stream().transmit());
  wait_for_figure("queued", 1);
  expect_served(small_, Served::hit);
  wait_until("the worker has started", [&] { return !workers().empty(); });
  EXPECT_EQ(getpriority(PRIO_PROCESS, static_cast<id_t>(workers()[0])),
            std::min(getpriority(PRIO_PROCESS, 0) + 10, 19));
  EXPECT_EQ(figure("queued"), 1U);
}

TEST_F(Workers, GetTheSameShareOfBusyCoresAsTheProgramsThatWaitForThem) {
  start_daemon();
  SteppedRequest running(socket(), held_);
  running.run_until_fetch("value.h");
  EXPECT_EQ(getpriority(PRIO_PROCESS, static_cast<id_t>(workers().at(0))), getpriority(PRIO_PROCESS, 0));
}

TEST_F(Workers, MayStartTheThreadsOfASplitCompile) {
  start_daemon();
  const std::string kernels = "__global__ void a(int* x) { *x = 1; }\n__global__ void b(int* x) { *x = 2; }";
  for (const Served served : {Served::compiled, Served::hit})
    expect_served(request_for("k.cu", kernels, {"--split-compile=2"}), served);
}

TEST_F(Workers, ThatNeverEndAreTimedOutAndOthersGoOn) {
  start_daemon({"--config", write("kcached.toml", ""), "--workers", "2"});
  // A compile keeps the limit with which it has started.
  SteppedRequest other(socket(), held_);
  other.run_until_fetch("value.h");
  reload("compile_timeout = \"200ms\"\n");
  expect_error(endless_request(), ErrorCode::timed_out, "compile-timeout is 200ms");
  expect_direct(held_, must(other.finish()).output);
  wait_until("the worker is gone", [&] { return workers().empty(); });
  EXPECT_EQ(figure("entries"), 1U);
}

TEST_F(Workers, ThatAreStoppedAreReplaced) {
  start_daemon();
  SteppedRequest held(socket(), held_);
  held.run_until_fetch("value.h");
  kill(workers().at(0), SIGSTOP);
  expect_direct(held_, must(held.finish()).output);
  EXPECT_EQ(figure("compiles"), 2U);
}

TEST_F(Workers, NeverUseACopyOfTheToolkitThatWasDamagedAfterItWasLoaded) {
  // A store that exists gets a copy of its own.
  fs::create_directory("store");
  start_daemon();
  const auto copy_of = [](const std::string& name) {
    for (const auto& file : fs::recursive_directory_iterator("store/toolkits")) {
      if (file.path().filename().string().starts_with(name)) return file.path();
    }
    return fs::path();
  };
  SteppedRequest held(socket(), held_);
  held.run_until_fetch("value.h");
  fs::resize_file(copy_of("libnvrtc.so"), 4096);
  expect_direct(held_, must(held.finish()).output);

  const std::string macro = "cudaExternalSemaphoreSignalSkipNvSciBufMemSync";
  const size_t place = must(read_file(copy_of("libnvrtc-builtins"))).find(macro + " 0x01");
  ASSERT_NE(place, std::string::npos);
  std::fstream(copy_of("libnvrtc-builtins")).seekp(static_cast<std::streamoff>(place)) << macro << " 0x03";
  expect_served(request_for("k.cu", value_kernel("#define VALUE " + macro)), Served::compiled);
}

TEST_F(Workers, ThatOverflowTheirStackGiveAnError) {
  // NVRTC raises its stack's limit as far as it may.
  Launch launch = daemon_launch();
  launch.command = Strings{"/bin/sh", "-c", "ulimit -s 8192 && exec \"$0\" \"$@\""} + launch.command;
  start_daemon(launch);
  const int depth = 200'000;
  expect_error(request_for("deep.cu", "int x = " + repeated("(", depth) + "1" + repeated(")", depth) + ";"),
               ErrorCode::compiler_crashed, "overflow its stack");
  expect_served(small_, Served::compiled);
}

TEST_F(Workers, ThatRunOutOfMemoryStoreNothingAndTheNextRequestCompiles) {
  start_daemon({"--compile-memory", "64M"});
  expect_error(hungry(1), ErrorCode::out_of_memory, "compile-memory is 64 MiB");
  EXPECT_EQ(figure("entries"), 0U);
  expect_served(small_, Served::compiled);
  restart_daemon();
  const Compiled next = compile(hungry(1));
  EXPECT_EQ(next.served, Served::compiled);
  EXPECT_EQ(next.output.status, status_success);
}

TEST_F(Workers, RunFewerAtOnceThanWouldOutgrowTheirMemory) {
  start_daemon({"--workers", "8", "--workers-memory", "600M"});
  std::vector<Request> batch;
  for (int value = 0; value < 4; ++value) batch.push_back(hungry(value));
  auto results = std::async(std::launch::async, [&] { return client().compile(batch); });
  uint64_t most_running = 0;
  while (results.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    most_running = std::max(most_running, figure("running"));
  }
  for (const auto& result : results.get()) EXPECT_EQ(must(result).output.status, status_success);
  EXPECT_THAT(most_running, ::testing::AnyOf(1U, 2U));
}

TEST_F(Workers, GoOnStartingWhileAHeavyCompileWaitsForMemory) {
  start_daemon({"--workers", "3", "--workers-memory", "800M", "--stall-timeout", "1h"});
  SteppedRequest oldest(socket(), held_);
  oldest.run_until_fetch("value.h");
  // This outgrows the memory, is interrupted, and then has to wait until it can have all of it.
  SteppedRequest heavy(
      socket(), request_for("heavy.cu", "__device__ int table[] = {" + repeated("1,", 5'000'000) + "};"));
  auto sent = std::async(std::launch::async, [&] { return heavy.finish(); });
  wait_until("the heavy compile waits", [&] { return figure("compiles") == 2 && figure("queued") == 1; });
  expect_served(small_, Served::compiled);
  EXPECT_EQ(figure("queued"), 1U);
  must(oldest.finish());
  EXPECT_EQ(sent.get().error().code, ErrorCode::out_of_memory);
}

TEST_F(Workers, NeverTakeAClientsLackOfDescriptorsForAMissingFile) {
  start_daemon();
  SteppedRequest starved(socket(), held_);
  starved.run_until_fetch("value.h");
  rlimit usual{};
  getrlimit(RLIMIT_NOFILE, &usual);
  const rlimit none{1, usual.rlim_max};
  setrlimit(RLIMIT_NOFILE, &none);
  const auto result = starved.finish();
  setrlimit(RLIMIT_NOFILE, &usual);
  ASSERT_FALSE(result);
  EXPECT_THAT(result.error().message, HasSubstr("Too many open files"));
  EXPECT_EQ(figure("entries"), 0U);
  expect_served(held_, Served::compiled);
}

TEST_F(Workers, KilledFromOutsideAreReplacedAsIsTheirParent) {
  start_daemon();
  for (const bool parent : {false, true}) {
    write("value.h", define_value(parent ? 2 : 3));
    SteppedRequest running(socket(), held_);
    running.run_until_fetch("value.h");
    const uint64_t compiles = figure("compiles");
    wait_until("there is one worker", [&] { return workers().size() == 1; });
    kill(parent ? children_of(daemon().pid()).at(0) : workers().at(0), SIGKILL);
    expect_direct(held_, must(running.finish()).output);
    EXPECT_EQ(figure("compiles"), compiles + 1);
  }
}

TEST_F(Workers, AreFilteredAndHoldNothingButTheirSocket) {
  // Without snapshots there is no canary, whose workers come and go.
  Launch launch = daemon_launch({"--pch", "false"});
  launch.environment["SECRET"] = "of the daemon";
  start_daemon(launch);
  SteppedRequest running(socket(), held_);
  running.run_until_fetch("value.h");
  const pid_t worker = workers().at(0);
  const std::string folder = "/proc/" + std::to_string(worker);
  EXPECT_EQ(status_field(worker, "Seccomp"), "2");
  EXPECT_EQ(status_field(worker, "NoNewPrivs"), "1");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder + "/fd"), {}), 1);
  EXPECT_THAT(must(read_file(folder + "/environ")), Not(HasSubstr("SECRET")));
}

TEST_F(Workers, DieWithTheDaemon) {
  start_daemon();
  SteppedRequest endless(socket(), endless_request());
  must(endless.stream().transmit());
  wait_until("a worker runs", [&] { return !workers().empty(); });
  const pid_t worker = workers().front();
  stop_daemon(SIGKILL);
  wait_until("the worker is gone", [&] {
    const std::string state = status_field(worker, "State");
    return state.empty() || state.starts_with('Z');
  });
}

}  // namespace
}  // namespace kcache::testing
