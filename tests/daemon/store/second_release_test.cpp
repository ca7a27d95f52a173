#include "tests/support/json_report.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

// Release 0.2.0 has put the same six entries into a store, a bundle and Redis. Those files must never be
// written anew. The code is that of CUDA 12 on x86-64, so elsewhere only the supplied results can hit.
class TheSecondReleases : public BedTest {
 protected:
  void start(const Strings& flags = {}) {
    start_daemon(flags + Strings{"--toolkit", toolkit_, "--pch", "off"});
  }

  Launch as_then(Launch launch) const {
    launch.environment["CUDA_HOME"] = toolkit_;
    launch.environment["KCACHE_SCOPE"] = "the-secret-of-the-second-release-0123";
    launch.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
    return launch;
  }

  void expect_all_to_hit() const {
    write("include/value.h", define_value(1));
    const std::string script =
        "from kcache import get_or_build\n"
        "print(sorted(get_or_build('mine', 'plain', dict).items()))\n"
        "print(get_or_build('mine', 'depending', dict, depends_on=['include/value.h']))\n";
    const Finished supplied = run(as_then(launch({on_path("python3"), "-B", "-c", script})));
    EXPECT_EQ(supplied.out, "[('notes', b'text'), ('out', b'code')]\n{'out': b'more code'}\n")
        << supplied.err;
#if defined(__x86_64__)
    for (Request request :
         {request_for("including.cu", value_kernel("#include <value.h>"), {"-Iinclude"}),
          request_for("bad.cu", "nonsense"), request_for("plain.cu", value_kernel(define_value(1)))}) {
      request.toolkit_place = toolkit_;
      request.driver = "13.0";
      const Compiled compiled = compile(request);
      const CompileOutput expected = direct(request, nvrtc_in(toolkit_));
      EXPECT_EQ(compiled.served, Served::hit);
      EXPECT_STREQ(compiled.output.log.c_str(), expected.log.c_str());
      EXPECT_TRUE(compiled.output.cubin == expected.cubin);
      write("plain.ptx", expected.ptx.substr(0, expected.ptx.find('\0')));
    }
    const Strings link{"link", "plain.ptx", "--arch", "sm_90", "--driver", "13.0", "-o", "out"};
    EXPECT_EQ(json_report(as_then(cachectl_launch(link)))["served"], "hit");
    run(launch({built("link-direct"), toolkit_ + "/nvjitlink/lib/libnvJitLink.so.12", "direct.cubin",
                "plain.ptx", "--", "-arch=sm_90"}));
    EXPECT_TRUE(read("out") == read("direct.cubin"));
#endif
  }

  void expect_six_whole_entries() const {
    EXPECT_EQ(json_report(cachectl_launch({"verify"}))["entries"], 6);
  }

  const std::string toolkit_ = fetched("cuda-12") + "/nvidia";
  const std::string bundle_ = source_file("tests/data/bundle-3");
};

TEST_F(TheSecondReleases, StoreOpensWholeAndHits) {
  fs::copy(source_file("tests/data/store-2"), "store", fs::copy_options::recursive);
  start();
  expect_six_whole_entries();
  expect_all_to_hit();
}

TEST_F(TheSecondReleases, BundleHitsWhereItLiesAndIsImportedWhole) {
  start({"--bundle", bundle_});
  expect_all_to_hit();
  stop_daemon(SIGTERM);
  start({"--store", path("imported")});
  json_report(cachectl_launch({"import", bundle_}));
  expect_six_whole_entries();
  expect_all_to_hit();
}

// The compiled entries among these are in the form that release 0.1.0 wrote too.
TEST_F(TheSecondReleases, ValuesInRedisHit) {
  fs::copy_file(source_file("tests/data/redis-2.rdb"), "dump.rdb");
  const RedisServer server(*this, {"--dir", root()});
  start(cluster_flags(*this, server));
  expect_all_to_hit();
  EXPECT_EQ(figure("cluster_rejected") + figure("cluster_errors"), 0U);
}

}  // namespace
}  // namespace kcache::testing
