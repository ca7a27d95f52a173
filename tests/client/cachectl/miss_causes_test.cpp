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

  // The daemon is a new node of a cluster that the earlier ones have filled.
  void become_empty_node(const std::string& cluster = "cluster") {
    report({"purge", "--all"});
    restart_daemon({"--cluster", "file://" + path(cluster), "--cluster-key",
                    write("cluster.key", std::string(32, 'k')), "--cluster-timeout", "60s"});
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

TEST_F(MissCauses, CompareNoCompileWithALinkOfThatKernel) {
  report({"compile", write("k.cu", "__global__ void a() {}"), "--arch", "compute_90", "-o", "k.ptx"});
  report({"purge", "--all"});
  report({"link", "k.ptx", "--arch", "sm_90", "-o", "k.cubin"});
  EXPECT_EQ(causes_of(job({"a"})), Strings{"1: nothing like it was on this node"});
}

TEST_F(MissCauses, AreFoundInAServedBundleToo) {
  causes_of(job({"a"}));
  report({"export", "warm.bundle"});
  report({"purge", "--all"});
  restart_daemon({"--bundle", path("warm.bundle")});
  write("config.h", "// 22\n");
  EXPECT_EQ(causes_of(job({"a"})), Strings{"1: config.h has other content"});
}

TEST_F(MissCauses, AreFoundInTheClusterToo) {
  const auto on_empty_node = [&](const Launch& program) {
    become_empty_node();
    return causes_of(program);
  };
  EXPECT_EQ(on_empty_node(job({"a", "b"})), Strings{"2: nothing like it was on this node or in the cluster"});
  // So long a description does not fit into its family.
  const Strings long_flag{"-DLONG=" + std::string(2000, '1')};
  EXPECT_EQ(on_empty_node(job({"a", "b"}, {"-DTILE=64"})), Strings{"2: the flag -DTILE=64 is new"});
  on_empty_node(job({"c"}, long_flag));
  write("config.h", "// 22\n");
  const Launch changed = job({"a"});
  EXPECT_EQ(on_empty_node(changed), Strings{"1: config.h has other content"});
  EXPECT_EQ(on_empty_node(job({"c"}, long_flag)), Strings{"1: config.h has other content"});
  EXPECT_EQ(on_empty_node(job({"b"}, {}, "__syncthreads();")), Strings{"1: the source has changed"});

  write("no-folder", "");
  become_empty_node("no-folder");
  EXPECT_EQ(causes_of(job({"a"})),
            Strings{"1: nothing like it was on this node, and the cluster was not searched for it"});
}

TEST_F(MissCauses, InTheClusterShowNothingOfAnotherUser) {
  SKIP_UNLESS_ROOT();
  const std::string source = write("k.cu", "__global__ void k() {}");
  fs::create_directory("out");
  fs::permissions("out", fs::perms::all);
  const auto explained_for = [&](uid_t user, const std::string& flag) {
    become_empty_node();
    const Json compiled = json_report(
        as_user(user, {"compile", source, "--arch", "sm_90", "-o", path("out/" + flag), "--", flag}));
    return run(as_user(user, {"explain", compiled["key"].get<std::string>()})).out;
  };
  explained_for(4001, "-DSECRET");
  EXPECT_THAT(explained_for(4002, "-DOTHER"), Not(HasSubstr("SECRET")));
  EXPECT_THAT(explained_for(4001, "-DLATER"), HasSubstr("-DSECRET is gone"));
}

TEST_F(MissCauses, NameAnotherOrderAndARefresh) {
  causes_of(job({"a"}, {"-DA", "-DB"}));
  EXPECT_EQ(causes_of(job({"a"}, {"-DB", "-DA"})),
            Strings{"1: the flags are the same, in another order or number"});
  Finished finished;
  EXPECT_EQ(summarize(job({"a"}, {"-DA", "-DB"}), finished, {"--refresh"})["miss_causes"].at(0)["what"],
            "refresh");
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

TEST_F(MissCauses, LeaveRoomForEveryKindOfLineInTheSummaryOfALargeJob) {
  const std::string script = R"(for n in 1 2 3 4 5 6 7 8; do
      printf '\0%s' kind=request tool=tool$n outcome=compiled \
                    kind=request tool=tool$n outcome=local code=unsupported cause=reason$n \
                    kind=note cause=note$n kind=put tool=tool$n difference=file$n
    done >>"$KCACHE_RUN_FOLDER/events")";
  const std::string said = run(under_cache(launch({"/bin/sh", "-c", script}), {"--summary"})).err;
  EXPECT_EQ(std::ranges::count(said, '\n'), 10) << said;
  EXPECT_THAT(said, HasSubstr("0 hits, 8 misses, 0 joined, 8 bypassed"));
  EXPECT_THAT(said, HasSubstr("8 misses: no entry was stored for it (tool1 and others)"));
  for (const std::string kind : {"tools", "reasons", "differences", "notes"})
    EXPECT_THAT(said, HasSubstr("; --json has 6 more " + kind + "\n"));
}

TEST_F(MissCauses, TheJobHasWaitedForEachMissOfAProcess) {
  // With a settled toolkit, a client can take a faster way from its second request on.
  const std::string library = toolkit().libraries.front();
  wait_until_settled(library);
  // A compile from a snapshot is recorded with the time of the whole.
  restart_daemon({"--pch", "false"});
  // The wait for the toolkit to load would make up for compiles that are not counted.
  causes_of(job({"first"}));
  report({"purge", "--all"});
  Strings row{built("nvrtc-row"), library, "cold", "0"};
  for (const std::string name : {"a", "b", "c", "d", "e", "f"})
    row.push_back(write(name + ".cu", "__global__ void " + name + "() {}"));
  Finished finished;
  const Json summary = summarize(nvrtc_user(row + Strings{"--", "-arch=sm_90"}), finished);
  ASSERT_EQ(summary["misses"], 6) << finished.err;
  int compiled = 0;
  const Json listed = report({"list"});
  for (const Json& entry : listed["entries"]) compiled += entry["compile_milliseconds"].get<int>();
  EXPECT_GT(compiled, 0);
  // Each time has been rounded.
  EXPECT_GE(summary["waited_milliseconds"].get<int>() + 7, compiled);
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

TEST_F(MissCauses, AHitTellsTheSummaryHowManyCommandsItsBuildRunsAtOnce) {
  write("a.c", "int a;");
  write("Makefile", "all:\n\tgcc -c a.c && true\n");
  write("build.ninja", "rule cc\n  command = gcc -c a.c\nbuild never: cc\n");
  wait_until_settled(path("a.c"));
  const auto slots_of = [&](const std::string& build) {
    const std::string script =
        build + R"( >/dev/null; tr '\0' '\n' <"$KCACHE_RUN_FOLDER/events" | grep ^slots=)";
    Launch program = launch({"/bin/sh", "-c", script});
    program.environment["PATH"] = "/usr/bin:/bin";
    program.environment["KCACHE_SCOPE"] = std::string(32, 's');
    Finished finished;
    summarize(program, finished);
    return finished.out;
  };
  EXPECT_EQ(slots_of("gcc -c a.c; gcc -c a.c"), "");
  EXPECT_THAT(slots_of("make >/dev/null; make -j3 'WORDS=a -j9'"), ::testing::EndsWith("slots=3\n"));
  EXPECT_THAT(slots_of("ninja >/dev/null; ninja -j 5"), ::testing::EndsWith("slots=5\n"));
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
