#include <list>

#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class Preload : public DaemonTest {
 protected:
  static std::string output_of(const Launch& program) {
    const Finished finished = run(program);
    EXPECT_EQ(finished.status, 0) << finished.err;
    EXPECT_NE(finished.out, "");
    return finished.out;
  }

  // The same output as without kcache, and then again without any compile, here or in the daemon.
  void expect_cached(const std::function<Launch()>& first, const std::function<Launch()>& second) const {
    const std::string plain = output_of(first());
    EXPECT_EQ(output_of(under_cache(first())), plain);
    const uint64_t compiles = figure("compiles");
    EXPECT_GT(compiles, 0U);
    const Finished again = run(under_cache(second(), {"--summary"}));
    EXPECT_EQ(again.out, plain);
    EXPECT_THAT(again.err, HasSubstr("0 misses, 0 joined, 0 bypassed"));
    EXPECT_EQ(figure("compiles"), compiles);
  }

  void expect_cached(const Launch& program) const {
    expect_cached([&] { return program; }, [&] { return program; });
  }

  Launch shell(const std::string& script) const { return nvrtc_user({"/bin/sh", "-c", script}); }

  const Launch linked_ = nvrtc_user({built("call-sequences"), "0", "1"});
};

using PythonPreload = Preload;

TEST_F(Preload, CachesForACProgramThatIsLinkedToBothLibraries) {
  expect_cached(linked_);
}

TEST_F(PythonPreload, CachesForCtypes) {
  expect_cached(python_client({"ctypes", toolkit().libraries.front()}));
}

TEST_F(PythonPreload, CachesForCudaBindings) {
  expect_cached(python_client({"bindings"}));
}

TEST_F(PythonPreload, CachesForCudaCoreAndItsLinker) {
  expect_cached(python_client({"core"}));
}

TEST_F(PythonPreload, CachesForCupyAlsoFromASecondEnvironment) {
  fs::create_directory("second");
  fs::copy(fetched("python") + "/cupy", "second/cupy", fs::copy_options::recursive);
  expect_cached([&] { return python_client({"cupy"}); },
                [&] {
                  Launch second = python_client({"cupy"});
                  second.environment["PYTHONPATH"].insert(0, path("second") + ":");
                  return second;
                });
}

TEST_F(PythonPreload, GivesCuda12And13TheirOwnBytesAtOnceAndInOneProcess) {
  restart_daemon({"--adopt", "anyone"});
  const Strings libraries{toolkit().libraries.front(),
                          nvrtc_in(fetched("cuda-12") + "/nvidia").libraries.front()};
  std::list<Process> both;
  for (const std::string& library : libraries)
    both.emplace_back(under_cache(python_client({"ctypes", library})));
  const std::string outputs[] = {both.front().wait().out, both.back().wait().out};
  EXPECT_NE(outputs[0], outputs[1]);
  EXPECT_EQ(outputs[0] + outputs[1], output_of(python_client(Strings{"ctypes"} + libraries)));
  expect_cached(python_client(Strings{"ctypes"} + libraries));
  EXPECT_EQ(figure("compiles"), 2U);
}

TEST_F(PythonPreload, ChangesNothingWhenTheDaemonIsKilledMidRun) {
  const Strings twice{"ctypes", toolkit().libraries.front(), toolkit().libraries.front()};
  Launch client = under_cache(python_client(twice));
  client.environment["GO_ON"] = path("go");
  Process running(client);
  wait_until("it has compiled once", [&] { return !running.err().empty(); });
  stop_daemon(SIGKILL);
  write("go", "");
  EXPECT_EQ(running.wait().out, output_of(python_client(twice)));
}

TEST_F(Preload, SendsOnlyTheIncludedOnesOfManyHeadersAndSoDoesItsRecording) {
  restart_daemon({"--max-source-size", "1M"});
  const auto program = [&](int value) {
    // No #include line leads to value.h, so kcache's first guess is wrong.
    Request request = request_for("k.cu", value_kernel("#define NAME <value.h>\n#include NAME\n"));
    nvrtc_input(request).header_sets = {
        HeaderSet::of({{"unused.h", std::string(33 * mebibyte, ' ')}, {"value.h", define_value(value)}})};
    return nvrtc_user(direct_launch(request).command);
  };
  for (const int value : {1, 1, 2}) {
    const Launch launch = program(value);
    const std::string cached = direct(under_cache(launch)).ptx;
    EXPECT_THAT(cached, HasSubstr(".entry"));
    EXPECT_EQ(cached, direct(launch).ptx);
  }
  // One is the wrong guess, whose failure is stored too.
  EXPECT_EQ(figure("compiles"), 3U);

  for (const std::string& socket : {this->socket(), path("no-daemon")}) {
    Launch recording = under_cache(program(1), {"--record", "job.toml"});
    recording.environment["KCACHE_SOCKET"] = socket;
    ASSERT_EQ(run(recording).status, 0);
    cachectl({"purge", "--all"});
    EXPECT_EQ(cachectl({"warm", "--driver", "any", "job.toml"}).status, 0);
    const uint64_t compiles = figure("compiles");
    EXPECT_EQ(run(under_cache(program(1), {"--require-warm"})).status, 0);
    EXPECT_EQ(figure("compiles"), compiles);
  }
}

TEST_F(Preload, ChangesNothingWithoutADaemonTheToolkitOrLibkcache) {
  const auto expect_plain = [&](Launch program, const Launch& plain, const std::string& summary) {
    const Finished expected = run(plain);
    const Finished finished = run(program);
    EXPECT_EQ(std::tie(finished.status, finished.out, finished.err),
              std::tie(expected.status, expected.out, expected.err));
    program.command.insert(program.command.begin() + 2, "--summary");
    EXPECT_THAT(run(program).err, HasSubstr(summary));
  };
  Launch unknown = linked_;
  unknown.environment["LD_LIBRARY_PATH"] = patched_copy("own", "1");
  expect_plain(under_cache(unknown), unknown,
               "1 bypassed: the daemon does not have the toolkit of " + path("own"));

  Launch broken = under_cache(linked_);
  broken.command[0] = copy_programs() + "/bin/cachectl";
  write("prefix/lib/libkcache.so.1", "not a library");
  expect_plain(broken, linked_, "no NVRTC call was seen");

  stop_daemon(SIGKILL);
  expect_plain(under_cache(linked_), linked_, "bypassed: cannot reach kcached");
}

TEST_F(Preload, NamesTheBuiltinsThatTheProgramWouldReallyLoad) {
  const std::string own = patched_copy("own", "");
  const std::string builtins = file_name(toolkit().libraries.back());
  write("first/" + builtins, read("own/" + builtins) + "other");
  Launch program = direct_launch(numbered(1), nvrtc_in(own));
  program.environment["KCACHE_SOCKET"] = socket();
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("1 miss,"));
  program.environment["LD_PRELOAD"] = path("first/" + builtins);
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("does not have the toolkit"));
}

TEST_F(Preload, AnswersGeneratedCallSequencesAsTheRealLibrariesDo) {
  const Launch sequences = nvrtc_user({built("call-sequences"), "1", std::to_string(90 * test_scale())});
  const std::string plain = output_of(sequences);
  for (const char* counter : {"misses", "hits"}) {
    EXPECT_EQ(output_of(under_cache(sequences)), plain);
    EXPECT_GT(figure(counter), 15U);
  }
}

TEST_F(Preload, RunPassesOnStatusAndSignalsKeepsLdPreloadAndCoversChildren) {
  for (const Strings& flags : {Strings(), Strings{"--summary"}}) {
    EXPECT_EQ(run(under_cache(shell("exit 7"), flags)).status, 7);
    EXPECT_EQ(run(under_cache(shell("kill -USR2 $$"), flags)).status, 128 + SIGUSR2);
    expect_refusal(under_cache(launch({"no-such-program"}), flags), 127, "cannot run no-such-program");
    Process trapping(
        under_cache(shell("trap 'exit 9' TERM; echo ready >&2; while :; do /bin/sleep 0.01; done"), flags));
    wait_until("it is ready", [&] { return !trapping.err().empty(); });
    trapping.signal(SIGTERM);
    EXPECT_EQ(trapping.wait().status, 9);
  }
  Launch parent = shell("echo $LD_PRELOAD; " + built("call-sequences") + " 0 1; true");
  parent.environment["LD_PRELOAD"] = "libm.so.6";
  const Finished finished = run(under_cache(parent, {"--summary"}));
  EXPECT_THAT(finished.out, ::testing::StartsWith("libm.so.6:"));
  EXPECT_THAT(finished.err, HasSubstr("2 misses"));
}

TEST_F(Preload, RunAddsItsLibraryBesideOneWhosePathStartsAlike) {
  Launch echo = shell("printf %s \"$LD_PRELOAD\"");
  const std::string library = run(under_cache(echo)).out;
  echo.environment["LD_PRELOAD"] = library + ".old";
  EXPECT_EQ(run(under_cache(echo)).out, library + ".old:" + library);
  // The library of another installation makes way.
  echo.environment["LD_PRELOAD"] = "/other/libkcache-preload.so libm.so.6";
  EXPECT_EQ(run(under_cache(echo)).out, library + ":libm.so.6");
}

TEST_F(Preload, LoadsNothingElseUntilItIsUsedAndLeavesRtldNextAlone) {
  const std::string maps = output_of(under_cache(launch({"/bin/cat", "/proc/self/maps"})));
  EXPECT_THAT(maps, HasSubstr("libkcache-preload.so"));
  for (const char* other : {"libkcache.so", "libstdc++", "libnghttp2", "libnvrtc"})
    EXPECT_THAT(maps, Not(HasSubstr(other)));
  // An interposer that is loaded later would be given its own function, were the lookup to start at kcache's
  // library.
  Launch program = launch({"/bin/sh", "-c", "echo $PPID"});
  program.environment["LD_PRELOAD"] =
      built("../lib/libkcache-preload.so") + ":" + built("../tests/libinterposer.so");
  EXPECT_EQ(output_of(program), std::to_string(getpid() + 1) + "\n");
}

TEST_F(PythonPreload, LeavesAloneAFileThatHasTakenTheNumberOfItsSocket) {
  expect_cached(python_client({"closing", toolkit().libraries.front()}));
}

TEST_F(PythonPreload, LinksFilesAsTheyWereWhenTheyWereAdded) {
  write("k.cu", "extern __device__ int missing();\n__global__ void k(int* x) { *x = missing(); }");
  ASSERT_EQ(
      cachectl({"compile", "k.cu", "--arch", "90", "--emit", "ptx", "-o", "k.ptx", "--", "-rdc=true"}).status,
      0);
  const Launch failing = python_client({"files", linker_library(), "k.ptx"});
  EXPECT_EQ(output_of(under_cache(failing)), output_of(failing));
}

TEST_F(PythonPreload, GetsEachSignalOnceWhetherItIsForRunOrForTheGroup) {
  Process counting(under_cache(python_client({"signals"}), {"--summary"}));
  wait_until("it is ready",
             [&] { return !counting.err().empty() && children_of(counting.pid()).size() == 2; });
  for (const pid_t target : {-counting.pid(), counting.pid()}) kill(target, SIGRTMIN);
  counting.signal(SIGRTMIN + 1);
  EXPECT_EQ(counting.wait().status, 2);
}

TEST_F(Preload, WorksThroughALinkAndCountsForEveryRunAround) {
  fs::create_symlink(built("../lib/libkcache-preload.so"), "link.so");
  Launch program = linked_;
  program.environment["LD_PRELOAD"] = path("link.so");
  output_of(program);
  EXPECT_EQ(figure("misses"), 2U);
  EXPECT_THAT(run(under_cache(under_cache(linked_, {"--summary"}), {"--summary"})).err,
              Not(HasSubstr("no NVRTC call")));
}

}  // namespace
}  // namespace kcache::testing
