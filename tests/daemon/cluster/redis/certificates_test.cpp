#include "daemon/cluster/redis/redis.hpp"
#include "daemon/cluster/tls/tls_context.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

class RedisCertificates : public ::testing::Test, public Scratch {
 protected:
  RedisCertificates() { std::signal(SIGPIPE, SIG_IGN); }

  RedisAddress address_of(const std::string& host, const std::string& port) const {
    RedisAddress address = must(RedisAddress::parse("rediss://" + host + ":" + port));
    address.tls = std::make_shared<const TlsContext>(must(TlsContext::open(authority_.file())));
    return address;
  }

  // Returns the error, or nothing if the server is accepted.
  std::string trouble_with(const std::string& host, const RedisServer& server) const {
    const Result<> probed = Redis(address_of(host, server.place().port), patience_).probe();
    return probed ? "" : probed.error().message;
  }

  const std::chrono::seconds patience_{30};
  TestAuthority authority_{*this, "authority"};
};

TEST_F(RedisCertificates, MustNameTheHostAsItWasConfigured) {
  // Where localhost has a second address, a server must be there too, or its absence would be the error.
  const Strings everywhere{"--bind", "127.0.0.1", "-::1"};
  const RedisServer named(*this, everywhere, "", {authority_.issue("DNS:localhost")});
  const RedisServer numbered(*this, everywhere, "", {authority_.issue("IP:127.0.0.1,IP:::1")});
  EXPECT_EQ(trouble_with("localhost", named), "");
  EXPECT_EQ(trouble_with("127.0.0.1", numbered), "");
  EXPECT_THAT(trouble_with("127.0.0.1", named), HasSubstr("its certificate is not for 127.0.0.1"));
  EXPECT_THAT(trouble_with("localhost", numbered), HasSubstr("its certificate is not for localhost"));
}

TEST_F(RedisCertificates, OfServersThatARedirectionLeadsToAreCheckedToo) {
  ShardedRedis shards(*this, {{authority_.issue("DNS:localhost")},
                              {authority_.issue("IP:127.0.0.1")},
                              {authority_.issue("DNS:other.test")}});
  Redis redis(address_of("localhost", shards[0].place().port), patience_);
  must(redis.probe());
  // Each server announces its address. These keys lie on the second, the first and the third.
  EXPECT_TRUE(redis.call({"SET", "c", "the certificate has the announced address"}));
  EXPECT_TRUE(redis.call({"SET", "b", "the certificate has the configured name"}));
  const auto refused = redis.call({"SET", "a", "the certificate has neither"});
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().message,
            shards[2].node() + ": its certificate is not for 127.0.0.1 or localhost");
  for (const size_t index : {0, 1, 2}) EXPECT_EQ(shards[index].command({"dbsize"}), index == 2 ? "0" : "1");
}

// Redis has only one certificate, so OpenSSL's own server stands for a proxy that has several.
TEST_F(RedisCertificates, AreAskedForByName) {
  const auto usual = authority_.issue("DNS:other.test");
  const auto wanted = authority_.issue("DNS:redis.test");
  const std::string port = std::to_string(free_port());
  const Process server({Strings{on_path("openssl"), "s_server", "-rev", "-accept", "127.0.0.1:" + port} +
                        Strings{"-cert", usual.file, "-key", usual.key_file, "-servername", "redis.test"} +
                        Strings{"-cert2", wanted.file, "-key2", wanted.key_file}});
  // The first is the configured host after its lookup. The second is a node that announces its address.
  for (const char* name : {"redis.test", "127.0.0.1"}) {
    std::string trouble;
    wait_until("the server listens", [&] {
      const auto opened = RedisSocket::open(address_of("redis.test", port), {"127.0.0.1", port, name},
                                            SteadyClock().now() + patience_);
      trouble = opened ? "" : opened.error().message;
      return !contains(trouble, "refused");
    });
    EXPECT_EQ(trouble, "") << name;
  }
}

TEST_F(RedisCertificates, CannotBeGivenToAServerThatWantsOneAndTheErrorSaysSo) {
  const RedisServer server(*this, {}, "", {authority_.issue("IP:127.0.0.1")});
  Redis administrator(address_of("127.0.0.1", server.place().port), patience_);
  must(administrator.call({"CONFIG", "SET", "tls-auth-clients", "yes"}));
  for (const char* version : {"TLSv1.2", "TLSv1.3"}) {
    must(administrator.call({"CONFIG", "SET", "tls-protocols", version}));
    EXPECT_THAT(trouble_with("127.0.0.1", server), HasSubstr("tls-auth-clients")) << version;
  }
}

TEST_F(RedisCertificates, OnceAcceptedLetALargeValuePassBothWays) {
  const RedisServer server(*this, {}, "", {authority_.issue("IP:127.0.0.1")});
  Redis redis(address_of("127.0.0.1", server.place().port), patience_);
  std::string value;
  for (int number = 0; value.size() < 20'000'000; ++number) value += std::to_string(number);
  must(redis.call({"SET", "key", value}));
  EXPECT_TRUE(must(redis.call({"GET", "key"})).text == value);
}

}  // namespace
}  // namespace kcache::testing
