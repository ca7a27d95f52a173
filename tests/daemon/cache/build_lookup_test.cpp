#include "daemon/cache/build_lookup.hpp"

#include <gtest/gtest.h>

#include "common/request/file_set.hpp"
#include "tests/daemon/cache/fakes.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

using namespace std::chrono_literals;

// A client of a supplied result, which has one file under whatever path it is asked for.
class FakeBuilder final : public Caller {
 public:
  void ask(uint64_t /*id*/, Question asked) override {
    state = std::holds_alternative<LeaseQuestion>(asked) ? "building" : "probed";
  }
  Result<> hold(uint64_t /*id*/, Holding /*what*/, uint64_t /*bytes*/) override { return {}; }
  bool try_hold_lists(uint64_t /*id*/, const void* /*lists*/, uint64_t /*bytes*/) override { return true; }

  void finish(uint64_t /*id*/, const Result<Answer>& answer) override {
    if (answer && answer->output->files.empty()) {
      state = name_of(answer->served);
      return;
    }
    state = answer ? name_of(answer->served) +
                         (" " + std::string(must(read_file_set(answer->output->files)).at(0).content))
                   : std::string(name_of(answer.error().code));
  }

  std::shared_ptr<BuildLookup> lookup;
  std::string state = "waiting";
};

// Real lookups of supplied results, between a fake clock, fake tiers and fake clients.
class BuildLookups : public ::testing::Test {
 protected:
  ~BuildLookups() override {
    for (FakeBuilder& client : builders_) client.lookup->cancel();
  }

  FakeBuilder& ask(char secret = 'a', bool never_waits = false) {
    FakeBuilder& client =
        start({"mine", "key", "", std::string(secret == 0 ? 0 : 32, secret), never_waits, refresh_});
    loop_.run();
    return client;
  }

  FakeBuilder& start(const BuildRequest& request) {
    FakeBuilder& client = builders_.emplace_back();
    const BuildLookup::Parts parts{groups_, loop_, loop_};
    client.lookup = std::make_shared<BuildLookup>(services_, parts, client, Peer{1, false, 0}, 1);
    must(client.lookup->start(request));
    return client;
  }

  static std::vector<Observation> header(const std::string& text) {
    return {{FileKind::unsettled, {}, content_digest(text)}};
  }

  // The result depends on a header if that has a text.
  void supply(FakeBuilder& client, const std::string& code, const std::string& header_text = "") {
    FileSetWriter files;
    must(files.add("out", code));
    Supply supply{files.take()};
    if (!header_text.empty()) {
      supply.probes.add("a.h");
      supply.observations = header(header_text);
    }
    must(client.lookup->questions().on_supply(supply));
    loop_.run();
  }

  void report(FakeBuilder& client, const std::string& header_text) {
    client.state = "waiting";
    must(client.lookup->questions().on_report(header(header_text)));
    loop_.run();
  }

  void leave(FakeBuilder& client) {
    client.lookup->cancel();
    client.state = "gone";
    loop_.run();
  }

  void pass(Duration time) {
    clock_.time += time;
    groups_.tick();
    loop_.run();
  }

  Strings states() const {
    Strings all;
    for (const FakeBuilder& client : builders_) all.push_back(client.state);
    return all;
  }

  // New requests are part of this refresh.
  std::string refresh_;
  Settings settings_;
  FakeClock clock_;
  FakeLoop loop_;
  FakeStore store_{loop_};
  FakeCluster cluster_{loop_};
  Counters counters_;
  StatMemo memo_{true};
  EntryWriter entries_{store_, &cluster_, counters_};
  BuildGroups groups_{loop_};
  RefreshedEntries refreshed_{mebibyte};
  LookupServices services_{settings_, clock_,     counters_,           memo_, store_, &cluster_,
                           entries_,  refreshed_, {&store_, &cluster_}};
  std::deque<FakeBuilder> builders_;
};

TEST_F(BuildLookups, WaitForOneBuilderOfTheirOwnScopeOnly) {
  FakeBuilder& first = ask();
  ask();
  ask('b');
  EXPECT_EQ(states(), (Strings{"building", "waiting", "building"}));
  supply(first, "code");
  ask();
  EXPECT_EQ(states(), (Strings{"compiled code", "joined code", "building", "hit code"}));
}

TEST_F(BuildLookups, TakeOverOneAtATimeAndThenAllAtOnce) {
  for (int count = 0; count < 5; ++count) ask();
  leave(builders_[0]);
  pass(100ms);
  EXPECT_EQ(states(), (Strings{"gone", "building", "waiting", "waiting", "waiting"}));
  leave(builders_[1]);
  pass(100ms);
  EXPECT_EQ(states(), (Strings{"gone", "gone", "building", "building", "building"}));
}

TEST_F(BuildLookups, GiveOnlyOneMoreLeaseWhenManyLeaveInTheOrderOfTheirArrival) {
  for (int count = 0; count < 5; ++count) ask();
  for (size_t index = 0; index < 3; ++index) leave(builders_[index]);
  pass(100ms);
  EXPECT_EQ(states(), (Strings{"gone", "gone", "gone", "building", "waiting"}));
}

// The newcomer may be the builder that has just failed, and that tries again.
TEST_F(BuildLookups, LetTheOldestWaiterTakeOverAheadOfANewcomer) {
  for (int count = 0; count < 3; ++count) ask();
  leave(builders_[0]);
  ask();
  EXPECT_EQ(groups_.waiters(), 3U);
  pass(100ms);
  EXPECT_EQ(states(), (Strings{"gone", "building", "waiting", "waiting"}));
}

TEST_F(BuildLookups, BuildAtOnceAfterABuilderThatNobodyWaitedFor) {
  leave(ask());
  EXPECT_EQ(ask().state, "building");
}

TEST_F(BuildLookups, WaitOnlyWhileTheBuilderShowsSignsOfLife) {
  FakeBuilder& first = ask();
  ask();
  ask();
  for (int turn = 0; turn < 3; ++turn) {
    must(first.lookup->questions().on_sign_of_life());
    pass(settings_.stall_timeout);
  }
  EXPECT_EQ(states(), (Strings{"building", "waiting", "waiting"}));
  pass(1ms);
  EXPECT_EQ(states(), (Strings{"building", "building", "waiting"}));
  supply(first, "late");
  EXPECT_EQ(states(), (Strings{"compiled late", "building", "joined late"}));
}

TEST_F(BuildLookups, WaitNoLongerThanACompileMayTakeOnThisNodeOrAnother) {
  settings_.stall_timeout = 1h;
  ask();
  ask();
  cluster_.is_answering = true;
  ask('b');
  pass(settings_.compile_timeout - 1ms);
  EXPECT_EQ(states(), (Strings{"building", "waiting", "waiting"}));
  pass(1ms);
  EXPECT_EQ(states(), (Strings{"building", "building", "building"}));
}

TEST_F(BuildLookups, DoNotWaitIfTheyAskNotTo) {
  ask();
  cluster_.is_answering = true;
  ask('a', /*never_waits=*/true);
  EXPECT_EQ(states(), (Strings{"building", "building"}));
}

TEST_F(BuildLookups, GetAResultOnlyIfTheyHaveTheSameAtItsProbes) {
  FakeBuilder& first = ask();
  FakeBuilder& same = ask();
  FakeBuilder& other = ask();
  supply(first, "code", "header");
  report(same, "header");
  report(other, "edited");
  EXPECT_EQ(states(), (Strings{"compiled code", "joined code", "building"}));
}

TEST_F(BuildLookups, BuildSideBySideOnceTheirFilesAreKnownToDifferAndOnlyOnceForEachKind) {
  const Strings headers = {"a", "b", "c", "d", "b", "d"};
  for (size_t count = 0; count < headers.size(); ++count) ask();
  const auto report_all = [&] {
    for (size_t index = 0; index < headers.size(); ++index) {
      while (builders_[index].state == "probed") report(builders_[index], headers[index]);
    }
  };
  supply(builders_[0], "A", "a");
  report_all();
  EXPECT_EQ(states(), (Strings{"compiled A", "building", "building", "building", "waiting", "waiting"}));
  for (const size_t index : {2, 1, 3}) {
    supply(builders_[index], headers[index], headers[index]);
    report_all();
  }
  EXPECT_EQ(states(),
            (Strings{"compiled A", "compiled b", "compiled c", "compiled d", "joined b", "joined d"}));
}

TEST_F(BuildLookups, WaitOnlyForNodesThatMayHaveTheSameFiles) {
  cluster_.is_answering = false;
  supply(ask(), "old", "old");
  cluster_.entries = std::exchange(store_.entries, {});
  cluster_.is_answering = true;
  for (const char* header : {"a", "b", "a"}) report(ask(), header);
  ASSERT_EQ(cluster_.reservations.size(), 3U);
  EXPECT_NE(cluster_.reservations[0], cluster_.reservations[1]);
  EXPECT_EQ(cluster_.reservations[0], cluster_.reservations[2]);
}

TEST_F(BuildLookups, FindWhatWasSuppliedWhileTheyWereSearching) {
  supply(ask(), "old", "old header");
  FakeBuilder& builder = ask();
  report(builder, "new header");
  FakeBuilder& slow = ask();
  supply(builder, "new", "new header");
  while (slow.state == "probed") report(slow, "new header");
  EXPECT_EQ(slow.state, "hit new");
}

// The fake tiers name no owners, so every list is another user's.
TEST_F(BuildLookups, TryAllListsOfTheirScopeInFewBatches) {
  FakeBuilder& first = ask();
  supply(first, "code", "header");
  const auto wanted = store_.entries.front();
  for (int number = 0; number < 600; ++number) {
    auto other = std::make_shared<Entry>(*wanted);
    other->key = other->info.probe_list = content_digest(std::to_string(number));
    store_.entries.insert(store_.entries.begin(), std::move(other));
  }
  FakeBuilder& later = ask();
  report(later, "header");
  EXPECT_EQ(later.state, "hit code");
  EXPECT_LE(store_.results_asked_for, 2);
}

TEST_F(BuildLookups, OfARefreshReplaceEveryEntryThatWouldServeThemOnce) {
  FakeBuilder& first = ask();
  FakeBuilder& second = ask('a', /*never_waits=*/true);
  supply(first, "old", "header");
  supply(second, "old without probes");
  refresh_ = "job";
  FakeBuilder& builder = ask();
  report(builder, "header");
  ASSERT_EQ(builder.state, "building");
  EXPECT_TRUE(store_.entries.empty());
  supply(builder, "new");
  EXPECT_EQ(ask().state, "hit new");
}

TEST_F(BuildLookups, NeverCopyFromTheClusterOverAnEntryThatHasJustReplacedIt) {
  supply(ask(), "old");
  store_.entries.clear();
  cluster_.is_answering = true;
  BuildRequest request{"mine", "key", "", std::string(32, 'a')};
  request.operation = BuildRequest::Operation::get;
  const FakeBuilder& reader = start(request);
  // The writer's entry goes to the store while the reader is fetching the cluster's.
  request.operation = BuildRequest::Operation::put;
  request.replaces = true;
  FakeBuilder& writer = start(request);
  supply(writer, "new");
  EXPECT_EQ(reader.state, "hit old");
  EXPECT_EQ(writer.state, "stored");
  EXPECT_EQ(ask().state, "hit new");
}

TEST_F(BuildLookups, OfPutsThatHaveMissedTogetherKeepTheFirstEntryOfEachLabel) {
  BuildRequest request{"mine", "key", "", std::string(32, 'a')};
  request.operation = BuildRequest::Operation::put;
  for (const char* label : {"a", "a", "a", "b"}) {
    request.label = label;
    start(request);
  }
  loop_.run();
  // The second has its files there while those of the first are being written, and the third after that.
  for (const size_t index : {0, 1}) must(builders_[index].lookup->questions().on_supply({}));
  // Both are checked in the loop's first turn and taken in its second. The store writes in the third.
  loop_.post([&] { loop_.post([&] { EXPECT_EQ(builders_[1].state, "building"); }); });
  loop_.run();
  for (const size_t index : {2, 3}) supply(builders_[index], "later");
  EXPECT_EQ(states(), (Strings{"stored", "hit", "hit", "stored"}));
  EXPECT_EQ(store_.entries.size(), 2U);
}

TEST_F(BuildLookups, ThatRaceTheClusterKeepTheirLeaseAndDropTheRaceWhenTheyEnd) {
  cluster_.is_answering = true;
  cluster_.advised = SharedTier::Patience::none;
  FakeBuilder& overtaken = ask('a');
  std::exchange(cluster_.last_race.lock()->done, nullptr)({nullptr, true});
  const FakeBuilder& waiter = ask('a');
  EXPECT_EQ(states(), (Strings{"building", "waiting"}));
  supply(overtaken, "code");
  EXPECT_EQ(waiter.state, "joined code");

  FakeBuilder& leaver = ask('b');
  EXPECT_FALSE(cluster_.last_race.expired());
  leave(leaver);
  EXPECT_TRUE(cluster_.last_race.expired());
  EXPECT_EQ(cluster_.searches, 0);
}

TEST_F(BuildLookups, KeepAUsersOwnScopeOutOfTheCluster) {
  EXPECT_EQ(ask(0).state, "needs_secret");
  settings_.supplied = Supplied::per_user;
  cluster_.is_answering = true;
  supply(ask(0), "code");
  EXPECT_EQ(ask(0).state, "hit code");
  EXPECT_EQ(cluster_.searches, 0);
  EXPECT_TRUE(cluster_.entries.empty());
  settings_.supplied = Supplied::off;
  EXPECT_EQ(ask(0).state, "unsupported");
  EXPECT_EQ(ask('a').state, "unsupported");
}

}  // namespace
}  // namespace kcache::testing
