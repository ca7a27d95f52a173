#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

// This bed is the first node.
class ClusterTls : public BedTest {
 protected:
  Strings flags(const Strings& more) const {
    return cluster_flags(*this, server_) + Strings{"--cluster-password", write("password", "sesame")} + more;
  }

  // The daemon must log this, and `doctor` must show it. Requests are served all the same.
  void expect_trouble(const Strings& more, const std::string& text) {
    start_daemon(daemon_launch(flags(more)));
    wait_until("the log has: " + text, [&] { return contains(daemon().err(), text); });
    EXPECT_THAT(cachectl({"doctor"}).out, HasSubstr(text));
    expect_served(numbered(++compiles_), Served::compiled);
    stop_daemon(SIGTERM);
  }

  TestAuthority authority_{*this, "authority"};
  const RedisServer server_{*this, {}, "sesame", {authority_.issue("IP:127.0.0.1")}};
  int compiles_ = 0;
};

TEST_F(ClusterTls, SharesEntriesUnderACaFileOrTheSystemsCertificates) {
  start_daemon(flags({"--cluster-ca", authority_.file()}));
  const Compiled compiled = expect_served(numbered(1), Served::compiled);
  wait_for_figure("cluster_published", 1);

  TestBed second;
  Launch launch = second.daemon_launch(flags({}));
  launch.environment["SSL_CERT_FILE"] = authority_.file();
  second.start_daemon(launch);
  const Compiled shared = second.compile(numbered(1));
  EXPECT_EQ(shared.served, Served::hit);
  EXPECT_TRUE(shared.output.cubin == compiled.output.cubin);
}

TEST_F(ClusterTls, SendsNoPasswordToAServerThatItCannotVerify) {
  const TestAuthority other(*this, "other");
  const RedisServer misnamed(*this, {}, "sesame", {authority_.issue("DNS:other.test")});
  // redis-cli logs in once for each figure.
  const auto logins = [&] {
    return server_.figure("cmdstat_auth:calls=") + misnamed.figure("cmdstat_auth:calls=");
  };
  const uint64_t before = logins();
  expect_trouble({"--cluster-ca", other.file()},
                 "is not trusted: self-signed certificate in certificate chain. It was checked against the "
                 "cluster-ca file " +
                     other.file());
  expect_trouble({}, "It was checked against the system's file");
  expect_trouble({"--cluster-ca", authority_.file(), "--cluster", misnamed.url()},
                 "its certificate is not for 127.0.0.1");
  EXPECT_EQ(logins(), before + 2);
}

TEST_F(ClusterTls, SaysWhichSchemeAPortNeeds) {
  const RedisServer plain(*this);
  expect_trouble({"--cluster", "redis://" + server_.node()}, "write rediss:// for redis://");
  expect_trouble({"--cluster", "rediss://" + plain.node(), "--cluster-timeout", "500ms"},
                 "write redis:// for rediss://");
}

TEST_F(ClusterTls, HasItsCaFileCheckedBeforeTheDaemonStarts) {
  const auto check = [&](const Strings& more) { return daemon_launch(flags(more) + Strings{"--check"}); };
  EXPECT_EQ(run(check({"--cluster-ca", authority_.file()})).status, 0);
  expect_refusal(check({"--cluster-ca", path("absent")}), 1, "cannot read " + path("absent"));
  expect_refusal(check({"--cluster-ca", root()}), 1, "Is a directory");
  for (const char* text : {"", "not a certificate"})
    expect_refusal(check({"--cluster-ca", write("bad", text)}), 1, "does not hold certificates");
  expect_refusal(check({"--cluster-ca", authority_.file(), "--cluster", "redis://" + server_.node()}), 1,
                 "cluster-ca is set, but redis:// does not use TLS");
}

}  // namespace
}  // namespace kcache::testing
