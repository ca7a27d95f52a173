#include "daemon/cluster/redis/redis.hpp"

#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

TEST(RedisErrors, KeepTheirMeaningWhenTheyContainThePassword) {
  const Scratch scratch;
  const RedisServer server(scratch, {}, "dataset");
  RedisAddress address = must(RedisAddress::parse(server.url()));
  address.password = "dataset";
  Redis redis(address, std::chrono::seconds(30));
  must(redis.probe());
  const auto reply =
      redis.call({"EVAL", "return {err = 'LOADING Redis is loading the dataset'}", "1", "key"});
  ASSERT_FALSE(reply);
  EXPECT_EQ(reply.error().code, ErrorCode::unreachable);
  EXPECT_THAT(reply.error().message, Not(HasSubstr("dataset")));
}

}  // namespace
}  // namespace kcache::testing
