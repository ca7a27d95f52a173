#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

using namespace std::chrono_literals;

TEST(Units, AreReadAsPeopleWriteThem) {
  for (const char* text : {"10G", "10 GiB", "10gb", " 10240M "})
    EXPECT_EQ(must(parse_size(text)), 10 * gibibyte) << text;
  EXPECT_EQ(must(parse_size("1.5k")), 1536U);
  EXPECT_EQ(must(parse_duration("90s")), 90s);
  EXPECT_EQ(must(parse_duration("30d")), 720h);
  EXPECT_EQ(must(parse_duration("1h30m")), 90min);
  EXPECT_EQ(must(parse_duration("1d 2h 3m 4s 5ms")), 26h + 3min + 4005ms);
  for (const char* text : {"1h30", "1hm", "1h-30m", "h30m"}) EXPECT_FALSE(parse_duration(text)) << text;
  for (const char* text : {"", "-1", "G", "1e9", "nan", "1,5G", "10 X", "99999999999T"}) {
    EXPECT_FALSE(parse_size(text)) << text;
    EXPECT_FALSE(parse_duration(text)) << text;
  }
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_duration(600s), "10m");
}

TEST(Text, IsMadeSafeForTerminals) {
  EXPECT_EQ(printable("caf\xc3\xa9 \x1b[0m\xff\xc2\x9b"), "caf\xc3\xa9 \\x1b[0m\\xff\\xc2\\x9b");
}

TEST(Digests, KeepFieldsApart) {
  EXPECT_NE(Hasher().field("a", "bc").finish(), Hasher().field("ab", "c").finish());
  EXPECT_NE(Hasher().field("a", "b").field("a", "").finish(),
            Hasher().field("a", "").field("a", "b").finish());
}

}  // namespace
}  // namespace kcache::testing
