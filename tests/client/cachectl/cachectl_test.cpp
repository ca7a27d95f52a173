#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class Cachectl : public ReportTest {
 protected:
  const std::string source_ = value_kernel(define_value(1));
  const std::string file_ = write("k.cu", source_);
  const Strings compile_{"compile", "k.cu", "--arch", "sm_90"};
};

TEST_F(Cachectl, CompilesAndReportsAsJson) {
  Request request = request_for_file(sample("scale.cu"));
  request.name_expressions = {"scale<float>"};
  const CompileOutput expected = direct(request);
  for (const char* served : {"compiled", "hit"}) {
    const Json got = report(
        {"compile", "--name-expression", "scale<float>", sample("scale.cu"), "--arch", "9.0", "-o", served});
    EXPECT_EQ(got["served"], served);
    EXPECT_EQ(got["key"].get<std::string>().size(), 64U);
    EXPECT_EQ(got["size_bytes"], expected.cubin.size());
    EXPECT_EQ(got["lowered_names"], Json({{"scale<float>", expected.lowered_names.at(0)}}));
    EXPECT_EQ(got["log"], "");
    EXPECT_TRUE(read(served) == expected.cubin);
  }
  const Json stats = report({"stats"});
  for (const char* counter : {"hits", "misses", "compiles", "entries"})
    EXPECT_EQ(stats[counter], 1) << counter;
  EXPECT_EQ(stats["joined"], 0);
  EXPECT_EQ(stats["size_bytes"], report({"list"})["entries"][0]["size_bytes"]);
  EXPECT_EQ(report({"status"})["pid"], daemon().pid());
}

TEST_F(Cachectl, EmitsPtxFromTheSameEntry) {
  report(compile_);
  EXPECT_EQ(cachectl(compile_ + Strings{"--emit", "ptx", "-o", "-"}).out,
            direct(request_for("k.cu", source_)).ptx);
  EXPECT_EQ(figure("compiles"), 1U);
}

TEST_F(Cachectl, GivesNvrtcsOwnLogAndStatusOneForBadSource) {
  write("k.cu", "__global__ void k() { undeclared(); }\n");
  const std::string log = direct(request_for("k.cu", read("k.cu"))).log;
  const Finished finished = cachectl(compile_ + Strings{"-o", "out"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_EQ(finished.err, log);
  EXPECT_FALSE(fs::exists("out"));
  EXPECT_EQ(report(compile_, 1)["log"], log);
}

TEST_F(Cachectl, NamesTheCauseOfBadInputAndLosesNothing) {
  report(compile_);
  expect_refusal({"compile", "missing.cu", "--arch", "sm_90"}, 1, "missing.cu: No such file");
  expect_refusal(compile_ + Strings{"--", "--no-such-option"}, 1, "--no-such-option");
  expect_refusal({"compile", "k.cu", "--arch", "sm_91"}, 1, "unknown architecture \"sm_91\"");
  expect_refusal(compile_ + Strings{"-DX"}, 2, "Options for NVRTC go after --");
  expect_refusal(compile_ + Strings{"-o", "k.cu"}, 2, "would overwrite the source");
  expect_refusal(compile_ + Strings{"-o", "no/such/folder"}, 1, "cannot write no/such/folder");
  expect_refusal(compile_ + Strings{"--toolkit", "nowhere"}, 1, "no toolkit in nowhere");
  expect_refusal(compile_ + Strings{"--driver", "new"}, 2, "not a driver version");
  expect_refusal({"purge"}, 2, "say what to purge");
  expect_refusal({"purge", "0000"}, 1, "no entry");
  expect_refusal({"purge", "zz"}, 2, "is not a key");
  // A stored failure must not hide the list of architectures.
  expect_refusal({"compile", "k.cu", "--", "-arch=sm_91"}, 1, "--gpu-architecture");
  expect_refusal({"compile", "k.cu", "--arch", "sm_91"}, 1, "sm_89, sm_90");
  restart_daemon({"--max-source-size", "1M"});
  write("huge.cu", std::string(2 << 20, ' '));
  expect_refusal({"compile", "huge.cu", "--arch", "sm_90", "--no-fallback"}, 1, "max-source-size is 1 MiB");
  EXPECT_EQ(report(compile_)["served"], "hit");
}

TEST_F(Cachectl, DropsAByteOrderMarkAndNamesUtf16) {
  report(compile_);
  write("k.cu", "\xef\xbb\xbf" + source_);
  EXPECT_EQ(report(compile_)["served"], "hit");
  std::string wide = "\xff\xfe";
  for (const char letter : source_) wide += {letter, '\0'};
  write("k.cu", wide);
  expect_refusal(compile_, 1, "UTF-16");
  // These have no byte-order mark, and are of either byte order.
  for (const std::string& unmarked : {wide.substr(2), '\0' + wide.substr(2, wide.size() - 3)}) {
    write("k.cu", unmarked);
    expect_refusal(compile_, 1, "UTF-16");
  }
}

TEST_F(Cachectl, TakesTheArchitectureAndDriverFromTheGpu) {
  Launch launch = cachectl_launch({"compile", "k.cu"});
  launch.environment.insert(
      {{"LD_LIBRARY_PATH", built("../tests/gpu_driver")}, {"STAND_IN_DRIVER", "12080"}});
  json_report(launch);
  const Json entry = report({"list"})["entries"][0];
  EXPECT_EQ(entry["arch"], "sm_86");
  EXPECT_EQ(entry["driver"], "12.8");
}

TEST_F(Cachectl, CompilesInProcessForAnOptionThatWritesAFile) {
  EXPECT_EQ(report(compile_ + Strings{"--", "--time=times.csv"})["served"], "local");
  EXPECT_THAT(read("times.csv"), HasSubstr("k.cu"));
  EXPECT_EQ(figure("entries"), 0U);
}

TEST_F(Cachectl, CompilesInProcessWhenTheDaemonIsAbsentOrFrozen) {
  use_default_silence_limit();
  for (const int signal : {SIGSTOP, SIGKILL}) {
    daemon().signal(signal);
    EXPECT_EQ(report(compile_ + Strings{"-o", "out"})["served"], "local");
    EXPECT_TRUE(read("out") == direct(request_for("k.cu", source_)).cubin);
  }
  expect_refusal(compile_ + Strings{"--no-fallback"}, 3, "cannot reach kcached at " + socket());
  expect_refusal({"stats"}, 3, "cachectl start");
}

TEST_F(Cachectl, WaitsForAFrozenDaemonOnlyInTheFirstProcessAndUsesItAgain) {
  report(compile_);
  use_default_silence_limit();
  daemon().signal(SIGSTOP);
  EXPECT_THAT(report(compile_)["bypass"]["message"], HasSubstr("has not answered for 2.5s"));
  for (int process = 0; process < 3; ++process)
    EXPECT_THAT(report(compile_)["bypass"]["message"], HasSubstr("has stopped answering"));
  daemon().signal(SIGCONT);
  wait_until("the daemon is used again", [&] { return report(compile_)["served"] == "hit"; });
  EXPECT_EQ(report(compile_)["served"], "hit");
}

TEST_F(Cachectl, WaitsLongerForAFrozenDaemonIfAskedToButNeverShorter) {
  daemon().signal(SIGSTOP);
  const std::pair<const char*, const char*> cases[] = {{"3s", "has not answered for 3s"},
                                                       {"1s", "has not answered for 2.5s"},
                                                       {"soon", "KCACHE_SILENCE_LIMIT: \"soon\""}};
  for (const auto& [limit, message] : cases) {
    Launch stats = cachectl_launch({"stats"});
    stats.environment["KCACHE_SILENCE_LIMIT"] = limit;
    expect_refusal(stats, 3, message);
  }
}

TEST_F(Cachectl, PurgesByKeyArchitectureAgeOrAll) {
  Strings keys;
  for (const char* arch : {"sm_80", "sm_86", "sm_90"})
    keys.push_back(report({"compile", "k.cu", "--arch", arch})["key"]);
  EXPECT_EQ(report({"purge", "--all", "--dry-run"})["entries"], 3);
  for (const char* age : {"30d", "600m", "600 MIN"})
    EXPECT_EQ(report({"purge", "--older-than", age})["entries"], 0);
  for (const char* age : {"1M", "0.00001 M", "1M2w"})
    expect_refusal({"purge", "--older-than", age}, 2, "Write 30d for a month, or 1m for a minute");
  EXPECT_EQ(report({"purge", keys[0].substr(0, 12)})["entries"], 1);
  EXPECT_EQ(report({"purge", "--arch", "8.6"})["entries"], 1);
  const Json left = report({"list"})["entries"];
  ASSERT_EQ(left.size(), 1U);
  EXPECT_EQ(left[0]["key"], keys[2]);
  EXPECT_EQ(left[0]["name"], "k.cu");
  EXPECT_EQ(report({"purge", "--all"})["entries"], 1);
  EXPECT_EQ(report(compile_)["served"], "compiled");
}

TEST_F(Cachectl, KeepsNamesInert) {
  const std::string name = "\x1b[2J\n\xff.cu";
  compile(request_for(name, "// An entry without kernels is listed by its program's name."));
  EXPECT_THAT(cachectl({"list"}).out, HasSubstr("\\x1b[2J\\x0a\\xff.cu\n"));
  EXPECT_EQ(report({"list"})["entries"][0]["name"], "\x1b[2J\n\xef\xbf\xbd.cu");
}

}  // namespace
}  // namespace kcache::testing
