#include "daemon/search/stat_memo.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace kcache::testing {
namespace {

using namespace core;

TEST(StatMemos, UseAClaimOnlyForItsOwnUserViewPathAndSignature) {
  StatMemo memo(true);
  const Peer claimant{1, false, 1};
  Observation claim{FileKind::hashed, {1, 2, 3, 4, 5, 6}, content_digest("claimed")};
  memo.complete(claimant, "a.h", claim);
  const auto knows = [&](const Peer& peer, const char* path, uint64_t ctime) {
    Observation seen{FileKind::regular, {1, 2, 3, 4, 5, ctime}, {}};
    return memo.complete(peer, path, seen) && seen.digest == claim.digest;
  };
  EXPECT_TRUE(knows(claimant, "a.h", 6));
  EXPECT_FALSE(knows(claimant, "a.h", 7));
  EXPECT_FALSE(knows(claimant, "b.h", 6));
  EXPECT_FALSE(knows({2, false, 1}, "a.h", 6));
  EXPECT_FALSE(knows({1, false, 2}, "a.h", 6));
}

}  // namespace
}  // namespace kcache::testing
