// Programs that call libNVVM under "cachectl run".

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadNvvm : public CompilerTest {
 protected:
  void SetUp() override { start_daemon({"--adopt", "anyone"}); }

  Launch calling(const Strings& calls) const {
    return program(Strings{fetched("python") + "/interpreter", source_file("tests/frameworks/nvvm_calls.py"),
                           nvcc_toolkit()} +
                   calls);
  }
};

TEST_F(PreloadNvvm, HitsOnlyForTheSameModulesAndOptions) {
  // The first is the order in which numba-cuda calls.
  for (const Strings& calls : {Strings{"add:1", "verify", "libdevice", "compile:-arch=compute_90"},
                               {"add:2", "verify", "libdevice", "compile:-arch=compute_90"},
                               {"add:1", "compile:-arch=compute_90"},
                               {"add:1", "add:2", "libdevice", "compile:-arch=compute_90"},
                               {"add:1", "libdevice", "compile:-arch=compute_100"},
                               {"add:1", "libdevice", "compile:-arch=compute_90:-gen-lto"},
                               {"add:1", "libdevice", "compile:-g:-opt=0"}}) {
    SCOPED_TRACE(::testing::PrintToString(calls));
    expect_miss_then_hit(calling(calls), {});
  }
  // Seven compiles and two verifications have run in workers.
  EXPECT_EQ(report({"list", "--tool", "libNVVM"})["entries"].size(), 9U);
}

TEST_F(PreloadNvvm, LeavesFailuresAndUnusualCallsToTheLibrary) {
  for (const Strings& calls : {Strings{"junk", "verify", "compile"},
                               {"add:1", "compile:-nonsense"},
                               {"compile"},
                               {"private", "add:1", "compile"},
                               {"add:1", "compile", "libdevice"},
                               {"add:1", "compile", "verify"}}) {
    SCOPED_TRACE(::testing::PrintToString(calls));
    for (int turn = 0; turn < 2; ++turn)
      EXPECT_EQ(counts(compare_with_plain(calling(calls), {})), one_bypass);
  }
}

TEST_F(PreloadNvvm, FollowsAProgramThatIsCompiledAgain) {
  const Launch twice = calling(
      {"add:1", "verify:-nonsense", "verify", "compile", "compile:-nonsense", "libdevice", "compile"});
  EXPECT_EQ(counts(compare_with_plain(twice, {})), "0 hit, 1 missed, 2 bypassed");
  EXPECT_EQ(counts(compare_with_plain(twice, {})), "1 hit, 0 missed, 2 bypassed");
}

TEST_F(PreloadNvvm, StandsAsideForEachVariableThatTheLibraryReads) {
  Launch spied = calling({"add:1", "libdevice", "compile"});
  spied.environment["LD_PRELOAD"] = built("../tests/libgetenv_spy.so");
  std::istringstream said(run(spied).err);
  std::set<std::string> names{std::istream_iterator<std::string>(said), {}};
  // The spy's own word goes too. The others choose a lock, or only keep a linker from dropping code.
  for (const char* harmless : {"getenv", "LIBNVVM_DISABLE_CONCURRENT_API", "bar", "LLVM_IGNORED_ENV_VAR"})
    names.erase(harmless);
  ASSERT_FALSE(names.empty());
  for (const std::string& name : names) {
    Launch changed = calling({"add:1", "compile"});
    changed.environment[name] = "0";
    EXPECT_EQ(counts(compare_with_plain(changed, {})), one_bypass) << name;
  }
}

TEST_F(PreloadNvvm, HasAToolkitThatAnAdministratorCanAdd) {
  restart_daemon();
  // The machine's own toolkit may have the same library, which the daemon would then know already.
  const std::string library = must(read_file(nvcc_toolkit() + "/lib/libnvvm.so.4"));
  write("patched/lib/libnvvm.so.4", library + "patch");
  Launch user = calling({"add:1", "compile"});
  user.command[2] = path("patched");
  EXPECT_EQ(counts_of(user), one_bypass);
  EXPECT_EQ(report({"toolkit", "add", path("patched")})["toolkits"][0]["tool"], "libNVVM");
  EXPECT_EQ(counts_of(user), one_miss);
}

}  // namespace
}  // namespace kcache::testing
