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

TEST(StatMemos, TellABuilderOnlyOfItsOwnSettledLargeFiles) {
  const Peer builder{1, false, 1};
  const Observation compiler{FileKind::hashed, {1, 2, 3, mebibyte, 5, 6}, content_digest("compiler")};
  for (const bool enabled : {true, false}) {
    StatMemo memo(enabled);
    for (int turn = 0; turn < 2; ++turn) memo.note_built_with(builder, compiler);
    memo.note_built_with(builder, {FileKind::unsettled, {1, 2, 4, mebibyte, 5, 6}, {}});
    memo.note_built_with(builder, {FileKind::hashed, {1, 2, 5, kibibyte, 5, 6}, {}});
    const std::vector<KnownFile> known = memo.files_built_with(builder);
    ASSERT_EQ(known.size(), enabled ? 1U : 0U);
    EXPECT_TRUE(!enabled || (known[0].signature == compiler.signature && known[0].digest == compiler.digest));
    EXPECT_TRUE(memo.files_built_with({2, false, 1}).empty());
    EXPECT_TRUE(memo.files_built_with({1, false, 2}).empty());
  }
}

}  // namespace
}  // namespace kcache::testing
