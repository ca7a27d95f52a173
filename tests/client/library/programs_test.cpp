#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

class Programs : public LibraryTest {
 protected:
  // The machine's toolkit need not have nvFatbin.
  static api::Source for_fatbin(const std::string& text) {
    return api::Source("k.cu", text).toolkit(fetched("cuda-fatbin") + "/nvidia");
  }

  static api::Link adding(int value) {
    return api::Link()
        .arch("sm_90")
        .add(api::Source("k.cu",
                         "extern __device__ int value(); template <int N> __global__ void k(int* x) { *x = N "
                         "+ value(); }")
                 .name_expression("k<1>"))
        .add(api::Source("value.cu", "__device__ int value() { return " + std::to_string(value) + "; }"));
  }
};

TEST_F(Programs, ForSeveralArchitecturesAreAFatbinOfEntriesThatAreCachedApart) {
  api::Source source = for_fatbin("template <int N> __global__ void k(int* x) { *x = N; }")
                           .name_expression("k<2>")
                           .option("-rdc=true");
  const api::Program single = client_.compile(api::Source(source).arch("sm_80"));
  const api::Program fat = client_.compile(source.archs({"sm_80", "90a", "sm_80", "compute_100"}));
  EXPECT_EQ(figure("compiles"), 3U);
  EXPECT_EQ(fat.served(), Served::compiled);
  EXPECT_EQ(fat.lowered_name("k<2>"), single.lowered_name("k<2>"));
  EXPECT_TRUE(fat.cubin().empty());
  const api::Program again = client_.start(source).get();
  EXPECT_EQ(again.served(), Served::hit);
  EXPECT_TRUE(again.fatbin() == fat.fatbin());
  // nvJitLink finds code in it for just those architectures.
  const auto has_code_for = [&](const char* arch) {
    const api::Program linked = client_.link_all({api::Link().arch(arch).add(fat)}).at(0);
    return linked.ok() && contains(linked.cubin(), single.lowered_name("k<2>"));
  };
  for (const char* arch : {"sm_80", "sm_90a", "sm_120"}) EXPECT_TRUE(has_code_for(arch)) << arch;
  EXPECT_FALSE(has_code_for("sm_75"));
}

TEST_F(Programs, ForSeveralArchitecturesFailWithTheCause) {
  const auto refusal = [&](kcache_status code, const api::Source& source) {
    return error_of(code, [&] { client_.compile(source); });
  };
  EXPECT_THAT(refusal(KCACHE_COMPILE_FAILED,
                      for_fatbin("#if __CUDA_ARCH__ < 900\n#error too old\n#endif").archs({"90", "80"})),
              HasSubstr("too old"));
  EXPECT_THAT(refusal(KCACHE_INVALID_ARGUMENT, for_fatbin("").archs({"90", "sm_11"})), HasSubstr("sm_11"));
  EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [] { source(1).archs({"native"}); }),
              HasSubstr("\"native\""));
  error_of(KCACHE_INVALID_ARGUMENT, [] { source(1).archs({}); });
  error_of(KCACHE_INVALID_ARGUMENT, [] { api::Link().add(source(1).archs({"90"})); });
}

TEST_F(Programs, AreMadeOfShippedBytesUnlessThoseAreNotWholeCode) {
  const api::Program both = client_.compile(source(1).emit(Output::ptx));
  const api::Program ltoir = client_.compile(source(1).emit(Output::ltoir));
  const api::Program fat = client_.compile(for_fatbin("").archs({"90"}));
  EXPECT_TRUE(api::Program::from_bytes("k", both.cubin()).cubin() == both.cubin());
  EXPECT_EQ(api::Program::from_bytes("k", both.ptx(), {{"k<1>", "_Z1k"}}).lowered_name("k<1>"), "_Z1k");
  EXPECT_TRUE(api::Program::from_bytes("k", fat.fatbin()).fatbin() == fat.fatbin());
  EXPECT_FALSE(client_.link(api::Link().arch("sm_90").add(api::Program::from_bytes("k", ltoir.ltoir())))
                   .cubin()
                   .empty());
  for (const std::string_view bad : {std::string_view(), std::string_view("__global__ void k() {}"),
                                     both.cubin().substr(0, 900), fat.fatbin().substr(0, 40)})
    EXPECT_THAT(error_of(KCACHE_INVALID_ARGUMENT, [&] { api::Program::from_bytes("shipped", bad); }),
                HasSubstr("shipped"));
}

TEST_F(Programs, AreLinkedInBatchesInTheBackgroundAndThroughTheMemo) {
  const api::Link broken = api::Link().arch("sm_90").add(api::Source("bad.cu", "nonsense"));
  const std::vector<api::Program> batch =
      client_.link_all({adding(1), broken, adding(2).bypass_cache(), adding(2)});
  EXPECT_THAT(batch[1].log(), HasSubstr("bad.cu(1)"));
  EXPECT_EQ(batch[2].served(), Served::local);
  EXPECT_TRUE(batch[2].cubin() == batch[3].cubin());
  EXPECT_FALSE(batch[0].cubin() == batch[3].cubin());

  const api::Program started = client_.start_link(adding(1)).get();
  EXPECT_EQ(started.served(), Served::hit);
  EXPECT_TRUE(started.cubin() == batch[0].cubin());
  EXPECT_EQ(started.lowered_name("k<1>"), batch[3].lowered_name("k<1>"));

  int builds = 0;
  const auto build = [&] { return ++builds, adding(2); };
  EXPECT_TRUE(client_.program("two", build).cubin() == batch[3].cubin());
  EXPECT_TRUE(client_.program("two", build).cubin() == batch[3].cubin());
  EXPECT_EQ(builds, 1);
}

TEST_F(Programs, GetTheToolkitsOwnHeadersAndSayWhichToolkitAndDaemonServedThem) {
  api::Source half =
      api::Source("k.cu", "#include <cuda_fp16.h>\n#include <cuda/std/cstdint>\n").arch("sm_90");
  error_of(KCACHE_COMPILE_FAILED, [&] { client_.compile(half); });
  const api::Program program = client_.compile(half.toolkit_includes());
  const api::ToolkitInfo info = api::toolkit_info();
  EXPECT_EQ(info.version, program.toolkit_version());
  EXPECT_TRUE(fs::equivalent(info.library, toolkit().libraries.front()));
  EXPECT_TRUE(fs::exists(info.include_folders.at(0) + "/cuda_fp16.h"));
  EXPECT_THAT(error_of(KCACHE_NOT_FOUND, [&] { api::toolkit_info(path("nothing")); }), HasSubstr("nothing"));

  const api::DaemonInfo described = client_.daemon_info();
  EXPECT_EQ(described.pid, daemon().pid());
  EXPECT_EQ(described.socket, socket());
  EXPECT_EQ(described.version, kcache_version());
  EXPECT_TRUE(fs::exists(described.store + "/FORMAT"));
}

TEST_F(Programs, AreCountedAndPurged) {
  const api::Program first = client_.compile(source(1));
  client_.compile_all({source(1), source(2), source(2).arch("sm_80")});
  EXPECT_EQ(client_.stats().at("hits"), 1U);
  api::PurgeFilter filter;
  error_of(KCACHE_INVALID_ARGUMENT, [&] { client_.purge(filter); });
  filter.arch = "sm_90";
  filter.dry_run = true;
  EXPECT_EQ(client_.purge(filter).entries, 2U);
  filter.keys = {first.key()};
  filter.dry_run = false;
  EXPECT_GT(client_.purge(filter).bytes, first.cubin().size());
  EXPECT_EQ(client_.stats().at("entries"), 2U);
  error_of(KCACHE_NOT_FOUND, [&] { client_.purge(filter); });
  stop_daemon(SIGKILL);
  error_of(KCACHE_UNREACHABLE, [&] { client_.stats(); });
}

}  // namespace
}  // namespace kcache::lib_tests
