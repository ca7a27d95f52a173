#include <future>
#include <map>

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

using Compiling = LibraryTest;

TEST_F(Compiling, GivesNvrtcsCodeCountsAndLogs) {
  Strings lines;
  api::Options logging = options(true);
  logging.log = [&](std::string_view line) { lines.emplace_back(line); };
  const api::Client client(logging);
  const kcache_counters before = api::counters();
  for (const Served served : {Served::compiled, Served::hit, Served::local}) {
    if (served == Served::local) stop_daemon(SIGKILL);
    const api::Program program = client.compile(source(1));
    EXPECT_EQ(program.served(), served);
    EXPECT_EQ(program.key().size(), served == Served::local ? 0U : 64U);
    EXPECT_EQ(program.ptx(), "");
    expect_code(program, 1);
  }
  const kcache_counters after = api::counters();
  for (const auto counter : {&kcache_counters::compiled, &kcache_counters::hits, &kcache_counters::local,
                             &kcache_counters::unreachable}) {
    EXPECT_EQ(after.*counter - before.*counter, 1U);
  }
  EXPECT_THAT(lines, ::testing::ElementsAre(HasSubstr("k.cu: compiled"), HasSubstr("k.cu: hit"),
                                            HasSubstr("local, because cannot reach")));
  EXPECT_THAT(error_of(KCACHE_UNREACHABLE, [&] { client_.compile(source(1)); }), HasSubstr(socket()));
}

TEST_F(Compiling, ThrowsWithTheLogAndNamesBadInput) {
  try {
    client_.compile(api::Source("bad.cu", "nonsense").arch("sm_90"));
    ADD_FAILURE();
  } catch (const api::Error& error) {
    EXPECT_EQ(error.code(), KCACHE_COMPILE_FAILED);
    EXPECT_EQ(error.log(), direct(request_for("bad.cu", "nonsense")).log);
  }
  EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [&] { client_.compile(source(1).arch("sm_91")); }),
              HasSubstr("sm_90a"));
  EXPECT_THAT(error_of(KCACHE_NOT_FOUND, [&] { client_.compile(source(1).toolkit(root())); }),
              HasSubstr("no toolkit in"));
  EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [] { api::Program().cubin(); }), HasSubstr("null"));
  EXPECT_EQ(kcache_compile(client_.handle(), nullptr, nullptr), KCACHE_INVALID_ARGUMENT);
}

TEST_F(Compiling, TakesStructsOfOlderAndNewerReleases) {
  kcache_counters older{offsetof(kcache_counters, local), 0, 0, 0, 77, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  client_.compile(source(1));
  EXPECT_EQ(kcache_get_counters(&older), KCACHE_OK);
  EXPECT_GT(older.compiled, 0U);
  EXPECT_EQ(older.local, 77U);
  struct {
    kcache_counters known;
    uint64_t later;
  } newer{{}, 77};
  EXPECT_EQ(kcache_get_counters(&newer.known), KCACHE_INVALID_ARGUMENT);
  newer.known.size = sizeof newer;
  EXPECT_EQ(kcache_get_counters(&newer.known), KCACHE_OK);
  EXPECT_EQ(newer.later, 77U);
}

TEST_F(Compiling, TakesHeadersOneByOneAndAsASet) {
  const HeaderSet set(
      std::map<std::string, std::string>{{"a.h", "#include \"b.h\"\n"}, {"b.h", "#define VALUE OTHER\n"}});
  const auto with = [&](int value) {
    return api::Source("k.cu", value_kernel("#include \"c.h\"\n#include \"a.h\""))
        .arch("sm_90")
        .headers(set)
        .header("c.h", "#define OTHER " + std::to_string(value));
  };
  expect_code(client_.compile(with(1)), 1);
  expect_code(client_.compile(with(2)), 2);
  EXPECT_EQ(client_.compile(with(1)).served(), Served::hit);
}

TEST_F(Compiling, ManyAtOnceHidesNoResultBehindAFailure) {
  std::vector<api::Source> sources{source(0), api::Source("bad.cu", "nonsense").arch("sm_90"),
                                   source(1).arch("sm_11"), source(1).bypass_cache()};
  sources.resize(1500, source(2));
  const std::vector<api::Program> programs = client_.compile_all(sources);
  ASSERT_EQ(programs.size(), sources.size());
  expect_code(programs[0], 0);
  EXPECT_FALSE(programs[1].ok() || programs[2].ok());
  EXPECT_THAT(error_of(KCACHE_COMPILE_FAILED, [&] { programs[1].kernel("k"); }), HasSubstr("bad.cu(1)"));
  EXPECT_EQ(programs[3].served(), Served::local);
  expect_code(programs.back(), 2);
  EXPECT_EQ(figure("compiles"), 3U);
}

TEST_F(Compiling, EmitsAndLinks) {
  EXPECT_EQ(client_.compile(source(1).emit(Output::ptx)).ptx(), direct(numbered(1)).ptx);
  const auto caller =
      api::Source("caller.cu",
                  "__device__ int get(); template <int N> __global__ void k(int* out) { *out = N + get(); }")
          .name_expression("k<1>");
  const api::Program callee = client_.compile(
      api::Source("callee.cu", "__device__ int get() { return 1; }").arch("sm_90").emit(Output::ltoir));
  const api::Link link = api::Link().add(caller).add(callee).arch("sm_90");
  const api::Program linked = client_.link(link);
  EXPECT_THAT(std::string(linked.cubin()), HasSubstr(linked.lowered_name("k<1>")));
  EXPECT_EQ(
      client_.link(api::Link().add(caller).add("callee.cu", callee.ltoir(), api::Input::ltoir).arch("sm_90"))
          .served(),
      Served::hit);
  EXPECT_EQ(client_.link(api::Link(link).bypass_cache()).served(), Served::local);
  EXPECT_THAT(error_of(KCACHE_COMPILE_FAILED, [&] { client_.link(api::Link().add(caller).arch("sm_90")); }),
              HasSubstr("get"));
}

TEST_F(Compiling, TheMemoBuildsASourceOnlyOnAMissAndForgetsTheLeastRecentlyUsed) {
  api::Options small = options();
  small.memo_capacity = 2;
  const api::Client client(small);
  std::string built;
  const auto get = [&](int value, api::Memo memo = api::Memo::use) {
    return client.program(
        std::to_string(value), [&] { return built += std::to_string(value), source(value); }, memo);
  };
  for (const int value : {1, 2, 1, 3, 1, 2}) get(value);
  EXPECT_EQ(built, "1232");
  get(2, api::Memo::bypass);
  expect_code(get(2), 2);
  EXPECT_EQ(built, "12322");

  EXPECT_THROW(client.program("throws", []() -> api::Source { throw std::logic_error("the caller's own"); }),
               std::logic_error);
  error_of(KCACHE_COMPILE_FAILED,
           [&] { client.program("throws", [] { return api::Source("bad.cu", "nonsense").arch("sm_90"); }); });
  expect_code(client.program("throws", [] { return source(1); }), 1);
}

TEST_F(Compiling, CanBeKeptFromTheCacheForAProcess) {
  setenv("KCACHE_DISABLE", "1", 1);
  const api::Client client(options());
  int builds = 0;
  for (int turn = 0; turn < 2; ++turn)
    EXPECT_EQ(client.program("one", [&] { return ++builds, source(1); }).served(), Served::local);
  unsetenv("KCACHE_DISABLE");
  EXPECT_EQ(builds, 2);
  EXPECT_EQ(figure("compiles"), 0U);
}

TEST_F(Compiling, GivesUpOnALivingDaemonOnlyAtItsTimeout) {
  restart_daemon({"--workers", "1", "--stall-timeout", "1h"});
  write("value.h", define_value(1));
  SteppedRequest held(socket(), request_for("k.cu", value_kernel("#include <value.h>"), {"-I."}));
  held.run_until_fetch("value.h");
  use_default_silence_limit();
  api::Options patient = options();
  patient.timeout = std::chrono::seconds(3);
  // A busy machine may keep the daemon silent for longer than that limit, but not every time.
  wait_until("the client gives up at its timeout", [&] {
    return contains(error_of(KCACHE_UNREACHABLE, [&] { api::Client(patient).compile(source(1)); }),
                    "has not finished a request for 3s");
  });
}

TEST_F(Compiling, TheExamplesRun) {
  EXPECT_THAT(run(launch({built("example-compile")})).out, HasSubstr(" bytes\n"));
  EXPECT_THAT(run(launch({built("example-compile")})).out, HasSubstr("from the cache"));
  EXPECT_EQ(run(with_gpu({built("example-scale")})).status, 0);
  EXPECT_EQ(run(with_gpu({built("example-memo")})).out, "198 of 200 kernels came from the memo\n");
  EXPECT_THAT(run(launch({built("example-operators"), toolkit().directory + "/.."})).out,
              HasSubstr("the user's own: "));
}

}  // namespace
}  // namespace kcache::lib_tests
