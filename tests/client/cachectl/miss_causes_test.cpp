// What the summary says of misses and of what it cannot cover, and "cachectl run --require-warm".

#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class MissCauses : public ReportTest {
 protected:
  // One program for each name, which includes config.h.
  Launch job(const Strings& names, const Strings& options = {}, const std::string& body = "") const {
    std::string script;
    for (const std::string& name : names) {
      const std::string source = std::string("#include \"config.h\"\n__global__ void ")
                                     .append(name)
                                     .append("() {")
                                     .append(body)
                                     .append("}");
      const Launch one = direct_launch(request_for(name + ".cu", source, options + Strings{"-I" + root()}));
      // The next request would take the place of this one's file.
      for (const std::string& word : one.command) {
        const bool is_request = word.starts_with(root()) && fs::is_regular_file(word);
        script.append("'")
            .append(is_request ? write(name + "/" + file_name(word), must(read_file(word))) : word)
            .append("' ");
      }
      script += ">/dev/null\n";
    }
    return nvrtc_user({"/bin/sh", "-ec", script});
  }

  static Strings causes_of(const Launch& program) {
    Finished finished;
    const Json summary = summarize(program, finished);
    EXPECT_EQ(finished.status, 0) << finished.err;
    Strings causes;
    for (const Json& cause : summary["miss_causes"])
      causes.push_back(cause["count"].dump() + ": " + cause["message"].get<std::string>());
    return causes;
  }

  MissCauses() { write("config.h", "// 1\n"); }
};

TEST_F(MissCauses, AreGroupedAndNameWhatHasChanged) {
  EXPECT_EQ(causes_of(job({"a", "b", "c"})), Strings{"3: nothing like it was on this node"});
  EXPECT_EQ(causes_of(job({"a", "b", "c"})), Strings{});
  write("config.h", "// 22\n");
  EXPECT_EQ(causes_of(job({"a", "b"})), Strings{"2: config.h has other content"});
  EXPECT_EQ(causes_of(job({"a", "b", "d"}, {"-DTILE=64"})),
            (Strings{"2: the flag -DTILE=64 is new", "1: nothing like it was on this node"}));
  EXPECT_EQ(causes_of(job({"a"}, {}, "__syncthreads();")), Strings{"1: the source has changed"});
}

TEST_F(MissCauses, AreFoundInAServedBundleToo) {
  causes_of(job({"a"}));
  report({"export", "warm.bundle"});
  report({"purge", "--all"});
  restart_daemon({"--bundle", path("warm.bundle")});
  write("config.h", "// 22\n");
  EXPECT_EQ(causes_of(job({"a"})), Strings{"1: config.h has other content"});
}

TEST_F(MissCauses, StayWithinTenLinesAndKeepUsersTextAsText) {
  const Strings names{"a", "b", "c", "d", "e"};
  causes_of(job(names));
  std::string script;
  for (const std::string& name : names) {
    const Launch one = job({name}, {"-DX=\x1b" + name});
    script += one.command.back();
  }
  Launch all = job({"f"});
  all.command.back() = script;
  const std::string said = run(under_cache(all, {"--summary"})).err;
  EXPECT_THAT(said, HasSubstr("  NVRTC: 0 hits, 5 misses, 0 joined, 0 bypassed; waited "));
  EXPECT_THAT(said, HasSubstr("1 miss: the flag -DX=\\x1ba is new (NVRTC, a.cu)"));
  EXPECT_THAT(said, HasSubstr("--json has 2 more causes"));
  EXPECT_EQ(std::ranges::count(said, '\n'), 5) << said;
}

TEST_F(MissCauses, TheJobHasWaitedForAMiss) {
  Finished finished;
  const Json summary = summarize(job({"a"}), finished);
  const Json entry = report({"list"})["entries"].at(0);
  EXPECT_GT(entry["compile_milliseconds"], 0);
  EXPECT_GE(summary["waited_milliseconds"].get<int>() + 1, entry["compile_milliseconds"]);
  EXPECT_EQ(summary["tools"].at(0)["waited_milliseconds"], summary["waited_milliseconds"]);
}

TEST_F(MissCauses, RequireWarmFailsOnlyASuccessThatHasCompiled) {
  const auto required = [](const Launch& program) { return run(under_cache(program, {"--require-warm"})); };
  const Finished cold = required(job({"a"}));
  EXPECT_EQ(cold.status, 4);
  EXPECT_THAT(cold.err, HasSubstr("1 miss: nothing like it"));
  const Finished warm = required(job({"a"}));
  EXPECT_EQ(warm.status, 0);
  EXPECT_EQ(warm.err, "");
  Launch bypassed = job({"a"});
  bypassed.environment["KCACHE_SOCKET"] = path("nobody.sock");
  EXPECT_EQ(required(bypassed).status, 4);
  Launch unwatched = under_cache(job({"a"}), {"--require-warm"});
  unwatched.command[0] = path("cachectl");
  fs::copy_file(built("cachectl"), unwatched.command[0]);
  EXPECT_EQ(run(unwatched).status, 4) << "a cachectl without its libraries sees no compile";
  Launch failing = job({"b"});
  failing.command.back() += "exit 9";
  EXPECT_EQ(required(failing).status, 9);
}

// Under another name and in front of kcache, the real NVRTC is what a statically linked one is.
TEST_F(MissCauses, NameALibraryWithNvrtcInsideButNotOneThatOnlyPrintsTheDate) {
  fs::create_symlink(toolkit().libraries.front(), path("simulator.so"));
  const std::string script = R"("$0" -c 'import ctypes; ctypes.CDLL(None).ctime(bytes(8))'
                                LD_PRELOAD="$1 $LD_PRELOAD" "$2" 0 1)";
  const Launch program = nvrtc_user({"/bin/sh", "-ec", script, fetched("python") + "/interpreter",
                                     path("simulator.so"), built("call-sequences")});
  const Finished finished = run(under_cache(program, {"--require-warm"}));
  EXPECT_EQ(finished.status, 4);
  EXPECT_THAT(finished.err, HasSubstr(" outside the cache, as it has NVRTC linked in"));
  EXPECT_THAT(finished.err,
              HasSubstr("has compiled with " + file_name(fs::canonical(path("simulator.so")).string()) +
                        ", nvJitLink\n"));
}

}  // namespace
}  // namespace kcache::testing
