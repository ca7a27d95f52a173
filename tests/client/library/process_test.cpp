#include <dlfcn.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <future>
#include <thread>

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

using InAProcess = LibraryTest;

Strings threads() {
  Strings ids;
  for (const auto& task : fs::directory_iterator("/proc/self/task")) ids.push_back(task.path().filename());
  std::sort(ids.begin(), ids.end());
  return ids;
}

TEST_F(InAProcess, BlockingCallsUseNoThreadAndEarlyOnesShareOneWithSignalsBlocked) {
  // A sanitiser starts a thread of its own with the first.
  std::thread([] {}).join();
  restart_daemon({"--workers", "1"});
  const Strings before = threads();
  client_.compile_all({source(1), source(2)});
  EXPECT_EQ(threads(), before);

  auto endless = std::make_unique<SteppedRequest>(socket(), endless_request());
  must(endless->stream().transmit());
  wait_for_figure("compiles", 3);
  const api::Pending queued = client_.start(source(3));
  wait_for_figure("queued", 1);
  expect_code(client_.start(source(1)).get(), 1);
  EXPECT_FALSE(queued.ready());
  Strings helpers = threads();
  std::erase_if(helpers,
                [&](const std::string& id) { return std::count(before.begin(), before.end(), id) > 0; });
  ASSERT_EQ(helpers.size(), 1U);
  EXPECT_THAT(status_field(std::stoi(helpers[0]), "SigBlk"), ::testing::StartsWith("fffffff"));

  endless.reset();
  expect_code(queued.get(), 3);
  wait_until("the helper has ended", [&] { return threads() == before; });
}

TEST_F(InAProcess, EarlyCompilesFallBackAndOutliveTheirClient) {
  stop_daemon(SIGKILL);
  const api::Pending pending = api::Client(options(true)).start(source(1));
  EXPECT_EQ(pending.get().served(), Served::local);
  error_of(KCACHE_UNREACHABLE, [&] { client_.start(source(1)).get(); });
}

TEST_F(InAProcess, ManyThreadsShareOneClient) {
  std::vector<std::string> expected;
  for (int value = 0; value < 4; ++value) expected.push_back(direct(numbered(value)).cubin);
  std::vector<std::future<void>> running;
  for (int thread = 0; thread < 8; ++thread) {
    running.push_back(std::async(std::launch::async, [&, thread] {
      for (int turn = thread; turn < 200; ++turn) {
        const auto build = [&] { return source(turn % 4); };
        const api::Program program = turn % 3 == 0   ? client_.compile(build())
                                     : turn % 3 == 1 ? client_.start(build()).get()
                                                     : client_.program(std::to_string(turn % 4), build);
        ASSERT_TRUE(program.cubin() == expected[turn % 4]);
      }
    }));
  }
  running.clear();
  EXPECT_EQ(figure("compiles"), 4U);
}

TEST_F(InAProcess, BothSidesOfAForkWorkThoughOtherThreadsWereMidRequest) {
  const std::string expected = direct(numbered(1)).cubin;
  client_.compile(source(1));
  std::atomic<bool> is_done = false;
  const auto keep_busy = [&](const api::Source& busy) {
    return std::async(std::launch::async, [&, busy] {
      while (!is_done) ASSERT_TRUE(client_.compile(busy).cubin() == expected);
    });
  };
  const std::future<void> busy[] = {keep_busy(source(1)), keep_busy(source(1).bypass_cache())};
  for (int turn = 0; turn < 10; ++turn) {
    const api::Pending pending = client_.start(source(100 + turn));
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const api::Program hit = client_.compile(source(1));
      const bool works = hit.served() == Served::hit && hit.cubin() == expected && pending.get().ok() &&
                         client_.start(source(1)).get().cubin() == expected &&
                         client_.compile(source(1).bypass_cache()).cubin() == expected;
      _exit(works ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    EXPECT_TRUE(pending.get().ok());
  }
  is_done = true;
}

TEST_F(InAProcess, ADaemonThatIsFrozenOrKilledMidRequestCostsOneBoundedWaitAndIsUsedAgain) {
  struct sigaction interrupt {};
  interrupt.sa_handler = [](int /*signal*/) {};
  sigaction(SIGALRM, &interrupt, nullptr);
  const itimerval often{{0, 2000}, {0, 2000}};
  const api::Client client(options(true));
  for (const int signal : {SIGKILL, SIGSTOP}) {
    restart_daemon({"--workers", "1"});
    client.compile(source(0));
    SteppedRequest endless(socket(), endless_request());
    must(endless.stream().transmit());
    wait_for_figure("running", 1);
    if (signal == SIGSTOP) use_default_silence_limit();
    auto saboteur = std::async(std::launch::async, [&] {
      wait_for_figure("queued", 1);
      daemon().signal(signal);
    });
    setitimer(ITIMER_REAL, &often, nullptr);
    const api::Program program = client.compile(source(signal));
    const itimerval never{};
    setitimer(ITIMER_REAL, &never, nullptr);
    saboteur.get();
    EXPECT_EQ(program.served(), Served::local);
    expect_code(program, signal);
    if (signal == SIGSTOP) {
      EXPECT_THAT(error_of(KCACHE_UNREACHABLE, [&] { client_.compile(source(0)); }),
                  HasSubstr("has stopped answering"));
      daemon().signal(SIGCONT);
    } else {
      daemon().wait();
      start_daemon();
    }
    wait_until("the daemon is used again", [&] { return client.compile(source(0)).served() == Served::hit; });
  }
}

TEST_F(InAProcess, ProxiesAndLocalesHaveNoEffectAndNothingIsPrinted) {
  Launch program = launch({built("library-user"), "localised"});
  for (const char* proxy : {"http_proxy", "https_proxy", "grpc_proxy"})
    program.environment[proxy] = "unix:" + path("no-proxy");
  program.environment["LC_ALL"] = "C";
  const Finished plain = run(program);
  EXPECT_EQ(std::tie(plain.out, plain.err), std::tuple("0.5\n", ""));
  const std::string cubin = read("0.cubin");

  // Turkish has a decimal comma, and other capitals for "i".
  Launch localedef = launch({on_path("localedef"), "-i", "tr_TR", "-f", "ISO-8859-9", path("own")});
  localedef.environment["PATH"] = "/usr/bin:/bin";
  const Finished made = run(localedef);
  ASSERT_EQ(made.status, 0) << made.err;
  program.environment["LOCPATH"] = root();
  // The C library leaks its copy of that variable.
  program.environment["LSAN_OPTIONS"] = "detect_leaks=0";
  program.environment["LC_ALL"] = "own";
  program.environment["KCACHE_LOG"] = "1";
  const Finished turkish = run(program);
  EXPECT_EQ(turkish.out, "0,5\n");
  EXPECT_THAT(turkish.err, ::testing::StartsWith("kcache: saxpy.cu: hit"));
  EXPECT_TRUE(read("0.cubin") == cubin);
}

TEST_F(InAProcess, AStaticKernelThatOutlivesTheDriverGoesQuietly) {
  const Finished finished = run(with_gpu({built("library-user"), "launch"}));
  EXPECT_EQ(std::tie(finished.status, finished.err), std::tuple(0, ""));
}

TEST_F(InAProcess, AnOlderDriverIsNamedWithTheToolkitOrGetsOneThatItCanLoad) {
  Launch program = with_gpu({built("library-user"), "launch"});
  program.environment["STAND_IN_DRIVER"] = "12040";
  EXPECT_THAT(run(program).err, ::testing::ContainsRegex("compiled with CUDA 13.*supports only CUDA 12.4"));
  restart_daemon({"--toolkit", fetched("cuda-12") + "/nvidia"});
  program.environment.erase("CUDA_HOME");
  EXPECT_EQ(run(program).status, 0);
}

TEST_F(InAProcess, WithoutAGpuTheErrorSaysWhatToDo) {
  Launch program = with_gpu({built("library-user"), "launch"});
  program.environment["STAND_IN_GPUS"] = "";
  EXPECT_THAT(run(program).err, HasSubstr("To compile without one, give an architecture"));
}

TEST_F(InAProcess, AnEarlyCompileInProcessIsLeftToWhoeverWaitsAlsoInAChild) {
  client_.compile(source(1));
  const uint64_t before = api::counters().local;
  const api::Pending own = client_.start(source(1).bypass_cache());
  expect_code(client_.start(source(1)).get(), 1);
  EXPECT_EQ(api::counters().local, before);
  const pid_t child = fork();
  if (child == 0) {
    const api::Program first = own.get();
    _exit(first.served() == Served::local && own.get().handle() == first.handle() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(InAProcess, AnEarlyCompileDoesNotTakeTheHeadersOfALaterWorkingDirectory) {
  write("value.h", define_value(1));
  write("other/value.h", define_value(2));
  daemon().signal(SIGSTOP);
  const api::Pending pending =
      client_.start(api::Source("k.cu", value_kernel("#include <value.h>")).arch("sm_90").option("-I."));
  fs::current_path("other");
  daemon().signal(SIGCONT);
  EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [&] { pending.get(); }),
              HasSubstr("the working directory has changed"));
}

}  // namespace
}  // namespace kcache::lib_tests
