// "cachectl run --keep". The folder is removed between two runs, as a new container would have it.

#include <sys/stat.h>

#include <csignal>
#include <list>
#include <random>

#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class Keeping : public ReportTest {
 protected:
  void SetUp() override { start_daemon({"--supplied", "per-user"}); }

  Launch job(const std::string& script, const Strings& flags = {}, const std::string& folder = "kept") const {
    return under_cache(launch({"/bin/sh", "-ec", script}), Strings{"--keep", folder} + flags);
  }

  // Runs a job that must succeed, and returns what it prints.
  std::string in_new_container(const std::string& script, const Strings& flags = {}) const {
    fs::remove_all(path("kept"));
    const Finished finished = run(job(script, flags));
    EXPECT_EQ(finished.status, 0);
    EXPECT_EQ(finished.err, "");
    return finished.out;
  }

  std::string restored(const Strings& flags = {}) const { return in_new_container(list_files, flags); }

  Json kept_by(const std::string& script) const {
    Finished finished;
    return summarize(launch({"/bin/sh", "-ec", script}), finished, {"--keep", "kept"})["kept"].at(0);
  }

  static std::string noise(size_t size, unsigned seed) {
    std::string bytes(size, '\0');
    std::ranges::generate(bytes, std::minstd_rand(seed));
    return bytes;
  }

  static constexpr const char* list_files =
      "[ ! -d kept ] || find kept ! -type d -printf '%P\\n' | sort | xargs";
};

TEST_F(Keeping, RestoresContentsModesTimesAndOddNames) {
  write("large", noise(17'000'000, 1));
  const std::string describe =
      "cd kept; find . -type d -printf '%p %m\\n' -o -printf '%p %y %m %T@ %l\\n' | sort;"
      "find . -type f -print0 | sort -z | xargs -0 cksum";
  const std::string made = in_new_container(
      "mkdir -p kept/a/b kept/bare; cp large kept/a; : >kept/empty; echo run >kept/a/b/tool; chmod 750 "
      "kept/a/b/tool;"
      "echo odd >\"$(printf 'kept/-a \\303\\244\\377\\n*')\"; echo old >kept/old; touch -d 2001-02-03 "
      "kept/old;"
      "chmod 444 kept/old; chmod 700 kept/bare; ln -s ../old kept/a/link; ln -s \"$PWD/kept/a\" kept/whole;" +
      describe);
  ASSERT_TRUE(contains(made, "17000000 ./a/large")) << made;
  EXPECT_EQ(in_new_container(describe), made);
}

TEST_F(Keeping, OverwritesNothing) {
  in_new_container("mkdir kept; echo kept >kept/a; echo kept >kept/b");
  fs::remove_all(path("kept"));
  fs::last_write_time(write("kept/a", "image\n"), fs::file_time_type::clock::now() - std::chrono::hours(1));
  EXPECT_EQ(run(job("cat kept/a kept/b")).out, "image\nkept\n");
  EXPECT_EQ(in_new_container("cat kept/a"), "kept\n") << "an older file of an image has replaced the job's";
}

TEST_F(Keeping, FollowsChangesAndDeletions) {
  in_new_container("mkdir -p kept/d; for f in a b c d/e; do echo 1 >kept/$f; done");
  in_new_container(
      "cp -p kept/a was; echo 2 >kept/a; touch -r was kept/a; rm -r kept/b kept/d; echo 3 >kept/d");
  EXPECT_EQ(restored(), "a c d\n");
  EXPECT_EQ(in_new_container("cat kept/a kept/d; echo 4 >kept/b"), "2\n3\n");
  EXPECT_EQ(restored(), "a b c d\n");
}

TEST_F(Keeping, StoresEqualContentOnceAndNothingThatIsUnchanged) {
  write("content", noise(1'000'000, 2));
  EXPECT_EQ(kept_by("mkdir kept; for f in 1 2 3 4; do cp content kept/$f; done")["saved_files"], 4);
  EXPECT_EQ(kept_by("cp content kept/5")["saved_files"], 1);
  uint64_t stored = 0;
  const Json listed = report({"list"});
  for (const Json& entry : listed["entries"]) stored += entry["size_bytes"].get<uint64_t>();
  EXPECT_GT(stored, 1'000'000);
  EXPECT_LT(stored, 1'100'000);
  fs::remove_all(path("kept"));
  const Json again = kept_by("cat kept/1 >/dev/null");
  EXPECT_EQ(again["restored_bytes"], 5'000'000);
  EXPECT_EQ(again["saved_files"], 0);
}

TEST_F(Keeping, LeavesOutLocksTemporaryAndExcludedFilesEvenAfterAKill) {
  const Finished killed =
      run(job("mkdir -p kept/locks kept/tmp.pid_1 kept/logs kept/x; cd kept; touch block clock.so tmpl.cu "
              "lock x/.ninja_lock a.lock "
              "locks/a tmp.pid_1/k.cubin .7.8.tmp tmpab_3cdef.py gpu_p2p_access_cache_for_0,1.json logs/a "
              "x/b.log x/c; mkfifo pipe;"
              "kill -9 $$",
              {"--keep-exclude", "*.log", "--keep-exclude", "logs/"}));
  EXPECT_EQ(killed.status, 128 + SIGKILL);
  EXPECT_EQ(restored(), "block clock.so tmpl.cu x/c\n");
  EXPECT_EQ(restored({"--keep-exclude", "x"}), "block clock.so tmpl.cu\n");
  EXPECT_EQ(restored(), "block clock.so tmpl.cu x/c\n") << "an excluded file was taken for a deleted one";
}

TEST_F(Keeping, NoLinkLeadsOutside) {
  write("outside/private", "private");
  in_new_container(
      "mkdir -p kept/d/e; echo 1 >kept/d/file; ln -s ../outside kept/up; ln -s \"$PWD/outside\" kept/whole;"
      "ln -s ../../d kept/d/e/back; ln -s d/e/back/../../outside kept/round");
  EXPECT_EQ(restored(), "d/e/back d/file\n");
  fs::remove_all(path("kept/d"));
  fs::create_symlink("../outside", path("kept/d"));
  EXPECT_EQ(run(job("ls outside")).out, "private\n");
}

TEST_F(Keeping, SavesWhatHasSettledWhileAServerRuns) {
  Process server(job("mkdir kept; echo 1 >kept/model; exec sleep 600"));
  wait_until("a pack and a listing", [&] { return report({"list"})["entries"].size() == 2; });
  server.signal(SIGKILL);
  server.wait();
  EXPECT_EQ(restored(), "model\n");
}

TEST_F(Keeping, RanksThatSaveTogetherLoseNothing) {
  constexpr int count = 24;
  std::list<Process> ranks;
  // Each rank sees only its own file, as on a node of its own.
  for (int rank = 0; rank < count; ++rank) {
    const std::string name = std::to_string(100 + rank);
    Strings others;
    for (int other = 100; other < 100 + count; ++other) {
      if (other != 100 + rank) others = others + Strings{"--keep-exclude", std::to_string(other)};
    }
    ranks.emplace_back(job(std::string("mkdir -p kept; echo $$ >kept/")
                               .append(name)
                               .append("; until [ -e go ]; do sleep 0.05; done"),
                           others));
  }
  wait_until("all ranks", [&] {
    return fs::exists(path("kept")) && std::distance(fs::directory_iterator(path("kept")), {}) == count;
  });
  write("go", "");
  for (Process& rank : ranks) EXPECT_EQ(rank.wait().err, "");
  EXPECT_EQ(in_new_container("ls kept | wc -l"), std::to_string(count) + "\n");
}

TEST_F(Keeping, IsKeyedByFolderTextScopeAndGpu) {
  in_new_container("mkdir kept; touch kept/a");
  EXPECT_EQ(restored({"--keep-key", "other"}), "");
  EXPECT_EQ(run(job("ls -d other || echo none", {}, "other")).out, "none\n");
  for (const auto& [variable, value] : std::map<std::string, std::string>{
           {"KCACHE_SCOPE", std::string(32, 's')}, {"LD_LIBRARY_PATH", built("../tests/gpu_driver")}}) {
    fs::remove_all(path("kept"));
    Launch other = job(list_files);
    other.environment[variable] = value;
    EXPECT_EQ(run(other).out, "") << variable;
  }
  EXPECT_EQ(run(job(list_files, {}, path("./kept/"))).out, "a\n");
}

TEST_F(Keeping, ARefreshRestoresNothingAndReplacesWhatIsKept) {
  in_new_container("mkdir kept; echo 1 >kept/a");
  fs::remove_all(path("kept"));
  EXPECT_EQ(run(job("mkdir kept; echo 2 >kept/a", {"--refresh"})).status, 0);
  EXPECT_EQ(in_new_container("cat kept/a"), "2\n");
}

TEST_F(Keeping, RestoresNothingAfterAnEvictionAndRecoversInOneRun) {
  in_new_container("mkdir -p kept/d; echo 1 >kept/d/a; echo 2 >kept/b");
  EXPECT_EQ(report({"purge", "--name", "files"})["entries"], 1);
  write("kept/c", "3");
  fs::remove_all(path("kept/d"));
  fs::remove(path("kept/b"));
  const Finished after = run(job("ls kept; mkdir kept/d; echo 1 >kept/d/a"));
  EXPECT_EQ(after.out, "c\n");
  EXPECT_TRUE(contains(after.err, "nothing was restored in " + path("kept"))) << after.err;
  EXPECT_EQ(restored(), "c d/a\n");
}

TEST_F(Keeping, DoesNotSaveAStoreIntoItself) {
  write("kept/kcache/FORMAT", "kcache store 2\n");
  write("kept/other/FORMAT", "something else\n");
  run(job("true"));
  EXPECT_EQ(restored(), "other/FORMAT\n");
}

TEST_F(Keeping, TheCommandRunsWithoutADaemonButNotWithAFileForAFolder) {
  Launch alone = job("mkdir kept; touch kept/a; exit 7");
  alone.environment["KCACHE_SOCKET"] = path("nobody.sock");
  const Finished finished = run(alone);
  EXPECT_EQ(finished.status, 7);
  EXPECT_TRUE(contains(finished.err, "were not saved")) << finished.err;
  const Finished refused = run(job("echo ran", {}, "kept/a"));
  EXPECT_EQ(refused.out, "");
  EXPECT_TRUE(contains(refused.err, "--keep needs a folder")) << refused.err;
}

}  // namespace
}  // namespace kcache::testing
