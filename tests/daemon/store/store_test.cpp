#include "daemon/store/store.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"
#include "daemon/store/probe_lists.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

class StoreTest : public ::testing::Test {
 protected:
  // With no memory cache, so that every read meets the disk.
  void open(uint64_t max_size = gibibyte) {
    store_.reset();
    auto database = must(Database::open(scratch_.path("db")));
    database_ = database.get();
    store_.emplace(std::move(database), max_size, 0);
  }

  static Digest key(int number) { return content_digest(std::to_string(number)); }

  Result<> put(int number, const std::string& probe = "", uid_t owner = 0) {
    PathList probes;
    if (!probe.empty()) probes.add(probe);
    EntryInfo info;
    info.probe_list = probe_list_key(probes);

    auto output = std::make_shared<CompileOutput>();
    output->cubin = std::string(10'000, static_cast<char>(number));
    return store_->put({key(number), info, probes, {}, output}, owner);
  }

  void put_supplied(int number, int scope, uid_t owner = 0) {
    EntryInfo info;
    info.probe_list = probe_list_key({});
    info.toolkit = no_toolkit();
    info.tool = "mine";
    info.scope = key(scope);
    auto output = std::make_shared<CompileOutput>();
    output->log = std::string(10'000, static_cast<char>(number));
    must(store_->put({key(number), info, {}, {}, output}, owner));
  }

  bool has(int number) { return store_->load_output(key(number)) != nullptr; }

  Scratch scratch_;
  Database* database_ = nullptr;
  std::optional<Store> store_;
};

TEST_F(StoreTest, NeverGivesAValueThatIsChangedCutOrUnderAnotherKey) {
  open();
  for (int number = 0; number < 4; ++number) must(put(number));
  const auto value_of = [&](int number) { return *must(database_->get(Table::outputs, key(number).view())); };
  std::string flipped = value_of(1);
  flipped[5000] ^= 1;
  Batch damage;
  damage.put(Table::outputs, std::string(key(1).view()), flipped);
  damage.put(Table::outputs, std::string(key(2).view()), value_of(2).substr(0, 9000));
  damage.put(Table::outputs, std::string(key(3).view()), value_of(0));
  must(database_->write(damage));
  EXPECT_TRUE(has(0));
  for (int number = 1; number < 4; ++number) EXPECT_FALSE(has(number)) << number;
  must(store_->maintain());
  EXPECT_EQ(store_->figures().totals.entries, 1U);
  EXPECT_EQ(store_->figures().damaged, 3U);
}

TEST_F(StoreTest, SharesAValueThatIsTooLargeToKeepWhileItIsInUseAndUnchanged) {
  open();
  must(put(1, "first.h"));
  const auto lists = store_->load_lists(Digest());
  EXPECT_EQ(store_->lists_in_memory(Digest()), lists);
  must(put(2, "second.h"));
  EXPECT_EQ(store_->lists_in_memory(Digest()), nullptr);
  EXPECT_EQ(store_->load_lists(Digest())->size(), 2U);
  EXPECT_EQ(store_->lists_in_memory(Digest()), nullptr);
}

TEST_F(StoreTest, AddsUpSmallRemovalsAcrossRestartsUntilTheyAreWorthReclaiming) {
  open();
  for (int number = 0; number < 12; ++number) must(put(number));
  for (int number = 0; number < 3; ++number) {
    EXPECT_FALSE(store_->is_reclaim_cheap());
    must(store_->remove({key(number)}));
    open();
  }
  EXPECT_TRUE(store_->is_reclaim_cheap());
  must(store_->reclaim());
  open();
  EXPECT_FALSE(store_->is_reclaim_cheap());
}

TEST_F(StoreTest, RemembersUsesAcrossARestartAndMeetsALowerCap) {
  open();
  for (int number = 0; number < 4; ++number) must(put(number));
  store_->touch(key(0));
  open(25'000);
  must(store_->maintain());
  EXPECT_THAT((std::vector{has(0), has(1), has(2), has(3)}),
              ::testing::ElementsAre(true, false, false, true));
}

TEST_F(StoreTest, EvictsNothingForAnEntryThatCouldNeverFit) {
  open();
  must(put(0));
  open(5'000);
  EXPECT_FALSE(put(1));
  EXPECT_TRUE(has(0));
}

TEST_F(StoreTest, KeepsOtherScopesAndCompilesOfOneUserWhileAScopeFloodsIt) {
  open(300'000);
  must(put(0));
  put_supplied(1, 1);
  open(300'000);
  for (int number = 2; number < 100; ++number) put_supplied(number, 2);
  EXPECT_THAT((std::vector{has(0), has(1), has(2), has(99)}),
              ::testing::ElementsAre(true, true, false, true));
}

TEST_F(StoreTest, KeepsOtherUsersEntriesWhileOneMakesUpScopesAndBoundsItsAccounts) {
  open(2'000'000);
  constexpr int others_entries = 40;
  for (int number = 0; number < others_entries; ++number) put_supplied(number, 0, 1);
  for (int number = 100; number < 500; ++number) put_supplied(number, number, 2);
  EXPECT_GT(store_->figures().evicted, 0U);
  for (int number = 0; number < others_entries; ++number) EXPECT_TRUE(has(number)) << number;
  EXPECT_LE(store_->figures().by_account.size(), Account::max_per_user + 2);
  open(1);
  must(store_->maintain());
  EXPECT_TRUE(store_->figures().by_account.empty());
}

TEST_F(StoreTest, BoundsEachUsersProbeListsAndDropsThemWithTheirEntries) {
  open();
  must(put(100, "theirs", 1));
  for (int number = 0; number < 600; ++number) must(put(1000 + number, std::to_string(number)));
  EXPECT_EQ(store_->load_lists({})->size(), max_lists_per_user + 1);
  EXPECT_EQ(store_->load_lists({})->back().owners, std::vector<uid_t>{1});
  must(store_->remove({key(100)}));
  EXPECT_EQ(store_->load_lists({})->size(), max_lists_per_user);
}

}  // namespace
}  // namespace kcache::testing
