#include <gtest/gtest.h>

#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "daemon/compile/pause_planner.hpp"

namespace kcache::core {
namespace {

class PausePlanning : public ::testing::Test {
 protected:
  std::optional<size_t> plan(const std::string& text, std::optional<size_t> start = {}, uid_t user = 1) {
    return planner_.plan(nvrtc_snapshot_rules(), {user, {}, content_digest(text), text}, start, {});
  }

  PausePlanner planner_;
  const std::string include_ = "#include <a.h>\n";
};

TEST_F(PausePlanning, GuessesTheIncludesAndThenFindsTheSharedLines) {
  EXPECT_EQ(plan(include_ + "int shared;\nint first;\n"), include_.size());
  EXPECT_EQ(plan(include_ + "int shared;\nint second;\n"), (include_ + "int shared;\n").size());
}

TEST_F(PausePlanning, GoesBeyondASnapshotOnlyForAnIncludeOrALongText) {
  const std::string library = std::string(20'000, ' ') + "\n";
  for (const std::string& shared : {std::string("int little;\n"), library, include_}) {
    plan(include_ + shared + "int first;\n", include_.size());
    const auto pause = plan(include_ + shared + "int second;\n", include_.size());
    EXPECT_EQ(pause, shared == "int little;\n" ? std::nullopt : std::optional((include_ + shared).size()));
  }
}

TEST_F(PausePlanning, ComparesNeitherWithAnotherUserNorWithItselfNorWithTheDistantPast) {
  const std::string shared = "int secret;\n";
  plan(shared + "int first;\n");
  EXPECT_EQ(plan(shared + "int first;\n"), 0U);
  EXPECT_EQ(plan(shared + "int second;\n", {}, 2), 0U);
  planner_.forget_before(TimePoint::max());
  EXPECT_EQ(plan(shared + "int third;\n"), 0U);
}

TEST_F(PausePlanning, GuessesLessOftenUntilAGuessIsOfUse) {
  const auto guess = [&](int number) {
    return plan("#define N " + std::to_string(number) + "\n" + include_, 0);
  };
  int guesses = 0;
  for (int number = 0; number < 100; ++number) guesses += guess(number) ? 1 : 0;
  EXPECT_EQ(guesses, 8);
  planner_.note_success(1, {}, "");
  EXPECT_TRUE(guess(100));
}

TEST_F(PausePlanning, KeepsOneUsersTextsWhileAnotherSendsMany) {
  plan("int shared;\nint first;\n");
  for (int number = 0; number < 300; ++number) plan("int other" + std::to_string(number) + ";\n", {}, 2);
  EXPECT_EQ(plan("int shared;\nint second;\n"), std::string("int shared;\n").size());
}

TEST(SnapshotBudget, TakesTheLeastRecentlyUsedOfTheUserWhoHasTheMost) {
  const std::vector<OwnedBytes> costs{{1, 30}, {1, 30}, {1, 30}, {2, 40}};
  EXPECT_EQ(next_to_evict(costs, 130, 64), std::nullopt);
  EXPECT_EQ(next_to_evict(costs, 129, 64), 2U);
  EXPECT_EQ(next_to_evict(costs, 39, 64), 3U) << "it could never fit";
  EXPECT_EQ(next_to_evict(std::vector<OwnedBytes>(65, {1, 1}), 1000, 64), 64U);
}

}  // namespace
}  // namespace kcache::core
