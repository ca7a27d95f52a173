#include <gtest/gtest.h>

#include "common/tools/list/tool_list.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "tests/daemon/cache/fakes.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

using namespace std::chrono_literals;

// Real lookups and compilations, between a fake clock, fake tiers, fake workers and fake clients.
class Lookups : public ::testing::Test {
 protected:
  ~Lookups() override {
    for (FakeClient& client : clients_) client.lookup->cancel();
  }

  // Returns a folder with the record of one toolkit. Nothing ever loads it.
  std::string toolkit_folder() const {
    ToolkitInfo info;
    info.origin = Origin::added;
    info.names = {nvrtc_tool().library()};
    scratch_.write(Digest().hex() + "/INFO", encode_record(info));
    return scratch_.root();
  }

  // Every client sends the same request.
  FakeClient& ask(std::string header = "same", uid_t user = 1, std::string name = "k.cu") {
    FakeClient& client = clients_.emplace_back();
    client.header = std::move(header);
    const Lookup::Parts parts{toolkits_, uploads_, compilations_, snapshots_};
    client.lookup = std::make_shared<Lookup>(services_, parts, client, Peer{user, false, 0}, 1);
    Request request = compile_request(std::move(name), "source");
    request.arch = "sm_90";
    request.driver = driver_;
    request.refresh = refresh_;
    must(client.lookup->on_request(request));
    loop_.run();
    return client;
  }

  void answer(FakeClient& client) {
    must(client.answer());
    loop_.run();
  }

  void pass(Duration time) {
    clock_.time += time;
    compilations_.tick();
    loop_.run();
  }

  // These three play the worker of the newest job.
  void worker_starts() {
    jobs_.submitted.back()->listener().started();
    loop_.run();
  }

  void worker_wants_header() {
    worker_starts();
    jobs_.submitted.back()->listener().probed("a.h");
    loop_.run();
  }

  void worker_ends(JobEnding ending, std::chrono::milliseconds took = 1s) {
    jobs_.submitted.back()->listener().ended(std::move(ending), took);
    loop_.run();
  }

  static CompileOutput code(std::string cubin) {
    CompileOutput output;
    output.cubin = std::move(cubin);
    return output;
  }

  void give_turn(const SharedTier::Turn& turn) {
    ASSERT_EQ(cluster_.waiting.size(), 1U);
    std::exchange(cluster_.waiting, {}).front()(turn);
    loop_.run();
  }

  // New requests have these two.
  std::string driver_;
  std::string refresh_;
  Scratch scratch_;
  Settings settings_;
  FakeClock clock_;
  FakeLoop loop_;
  FakeStore store_{loop_};
  FakeCluster cluster_{loop_};
  FakeJobs jobs_;
  Counters counters_;
  StatMemo memo_{true};
  Toolkits toolkits_{all_tools(), toolkit_folder(), ""};
  ToolkitUploads uploads_{settings_, clock_, toolkits_, loop_};
  // Nothing runs this one's tasks, so no toolkit passes its canary.
  FakeLoop background_;
  Snapshots snapshots_{settings_, clock_, background_, counters_};
  RefreshedEntries refreshed_{mebibyte};
  EntryWriter entries_{store_, &cluster_, counters_};
  Timings timings_;
  CompilationTable compilations_{
      {settings_, clock_, loop_, jobs_, entries_, snapshots_, counters_, timings_}};
  LookupServices services_{settings_, clock_,     counters_,           memo_, store_, &cluster_,
                           entries_,  refreshed_, {&store_, &cluster_}};
  std::deque<FakeClient> clients_;
};

TEST_F(Lookups, JoinOneCompileIfTheirFilesAreTheSameAndHitAfterwards) {
  FakeClient& leader = ask();
  FakeClient& waiter = ask();
  EXPECT_EQ(leader.lookup->stage(), Stage::queued);
  EXPECT_EQ(waiter.lookup->stage(), Stage::joined);
  worker_wants_header();
  answer(leader);
  worker_ends(code("A"));
  EXPECT_EQ(leader.outcome, "compiled A");
  EXPECT_EQ(waiter.outcome, "") << "it has not yet shown that it has the same file";
  answer(waiter);
  EXPECT_EQ(waiter.outcome, "joined A");

  FakeClient& later = ask();
  answer(later);
  EXPECT_EQ(later.outcome, "hit A");
  EXPECT_EQ(jobs_.submitted.size(), 1U);
}

TEST_F(Lookups, FindAnEntryForAnyDriverAndReplaceThatOneInARefresh) {
  const auto compile = [&](const std::string& cubin) {
    const FakeClient& client = ask();
    worker_starts();
    worker_ends(code(cubin));
    return client.outcome;
  };
  driver_ = any_driver;
  EXPECT_EQ(compile("old"), "compiled old");
  driver_ = "13.0";
  EXPECT_EQ(ask().outcome, "hit old");
  refresh_ = "job";
  EXPECT_EQ(compile("new"), "compiled new");
  EXPECT_EQ(ask().outcome, "hit new");
  refresh_.clear();
  driver_ = "12.8";
  EXPECT_EQ(ask().outcome, "hit new");
}

TEST_F(Lookups, LeaveACompileAtTheFirstFileThatDiffers) {
  FakeClient& leader = ask("one");
  FakeClient& other = ask("another");
  worker_wants_header();
  answer(leader);
  pass(100ms);
  answer(other);
  ASSERT_EQ(jobs_.submitted.size(), 2U);
  worker_wants_header();
  answer(other);
  worker_ends(code("B"));
  EXPECT_EQ(other.outcome, "compiled B");
  EXPECT_EQ(leader.outcome, "");
  EXPECT_EQ(jobs_.cancelled, 0);
}

TEST_F(Lookups, ThatLeaveACompileJoinOnlyThoseWhoHadTheSameFile) {
  FakeClient& leader = ask("a");
  for (const char* header : {"b", "c", "d", "c"}) ask(header);
  worker_wants_header();
  answer(leader);
  pass(100ms);
  for (size_t index = 1; index < clients_.size(); ++index) answer(clients_[index]);
  EXPECT_EQ(jobs_.submitted.size(), 4U);
  EXPECT_EQ(clients_.back().lookup->stage(), Stage::joined);
}

TEST_F(Lookups, OverMaxFilesAreRefusedAgainWithoutAWorkerUntilTheFilesOrTheLimitChange) {
  settings_.max_files = 0;
  FakeClient& first = ask("one");
  worker_wants_header();
  answer(first);
  EXPECT_EQ(first.outcome, "over_limit");
  FakeClient& again = ask("one");
  answer(again);
  EXPECT_EQ(again.outcome, "over_limit");
  EXPECT_EQ(jobs_.submitted.size(), 1U);

  FakeClient& edited = ask("another");
  answer(edited);
  EXPECT_EQ(edited.lookup->stage(), Stage::queued);
  edited.lookup->cancel();
  pass(100ms);
  settings_.max_files = 1;
  EXPECT_EQ(ask("one").lookup->stage(), Stage::queued);
}

TEST_F(Lookups, DoNotWaitAtTheBackOfAnotherUsersQueue) {
  jobs_.is_backlogged = true;
  ask("same", 1);
  EXPECT_EQ(ask("same", 1).lookup->stage(), Stage::joined);
  EXPECT_EQ(ask("same", 2).lookup->stage(), Stage::queued);
  worker_starts();
  EXPECT_EQ(ask("same", 3).lookup->stage(), Stage::joined);
}

TEST_F(Lookups, TakeOverWhenTheLeaderLeaves) {
  FakeClient& leader = ask();
  FakeClient& second = ask();
  FakeClient& third = ask();
  worker_starts();
  leader.lookup->cancel();
  EXPECT_EQ(jobs_.cancelled, 1);
  pass(100ms);
  ASSERT_EQ(jobs_.submitted.size(), 2U);
  worker_starts();
  worker_ends(code("A"));
  EXPECT_EQ(leader.outcome, "");
  EXPECT_EQ(second.outcome, "compiled A");
  EXPECT_EQ(third.outcome, "joined A");
}

TEST_F(Lookups, StartOverOnlyOnceWhenManyLeaveInTheOrderOfTheirArrival) {
  for (int count = 0; count < 100; ++count) ask();
  const FakeClient& stayer = ask();
  worker_starts();
  for (FakeClient& client : clients_) {
    if (&client != &stayer) client.lookup->cancel();
    loop_.run();
  }
  pass(100ms);
  EXPECT_EQ(jobs_.submitted.size(), 2U);
  worker_starts();
  worker_ends(code("A"));
  EXPECT_EQ(stayer.outcome, "compiled A");
}

// Otherwise, clients that keep coming and going could keep a waiter from ever getting its answer.
TEST_F(Lookups, LetTheOldestWaiterTakeOverAheadOfANewcomer) {
  FakeClient& leader = ask();
  const FakeClient& waiter = ask();
  worker_starts();
  leader.lookup->cancel();
  const FakeClient& newcomer = ask();
  pass(100ms);
  worker_starts();
  worker_ends(code("A"));
  EXPECT_EQ(waiter.outcome, "compiled A");
  EXPECT_EQ(newcomer.outcome, "joined A");
}

TEST_F(Lookups, TakeOverFromALeaderThatStallsAndServeItWhenItWakes) {
  FakeClient& leader = ask();
  worker_wants_header();
  pass(10 * settings_.stall_timeout);
  EXPECT_EQ(jobs_.cancelled, 0) << "nobody else is waiting";

  FakeClient& waiter = ask();
  pass(100ms);
  ASSERT_EQ(jobs_.submitted.size(), 2U);
  worker_wants_header();
  answer(waiter);
  worker_ends(code("A"));
  EXPECT_EQ(waiter.outcome, "compiled A");

  // The first answer is to the question of the compile that was given up.
  answer(leader);
  answer(leader);
  EXPECT_EQ(leader.outcome, "hit A");
}

TEST_F(Lookups, GiveALeaderAllOfItsStallTimeout) {
  ask();
  ask();
  worker_wants_header();
  pass(settings_.stall_timeout);
  EXPECT_EQ(jobs_.cancelled, 0);
  pass(1ms);
  EXPECT_EQ(jobs_.cancelled, 1);
}

TEST_F(Lookups, TakeOverFromALeaderThatSendsEachFileJustInTime) {
  FakeClient& leader = ask();
  const FakeClient& waiter = ask();
  worker_starts();
  int files = 0;
  for (; files < 10 && jobs_.cancelled == 0; ++files) {
    jobs_.submitted.front()->listener().probed(std::to_string(files) + ".h");
    loop_.run();
    pass(settings_.stall_timeout * 3 / 4);
    answer(leader);
  }
  EXPECT_EQ(files, 2);
  EXPECT_EQ(jobs_.submitted.size(), 2U);
  EXPECT_EQ(waiter.outcome, "");
}

TEST_F(Lookups, ShareATimeOutUnlessTheLeadersClientCausedIt) {
  const Error timed_out{ErrorCode::timed_out, ""};
  FakeClient& slow = ask();
  worker_wants_header();
  pass(6min);
  answer(slow);
  FakeClient& second = ask();
  answer(second);
  worker_ends(timed_out, 10min);
  EXPECT_EQ(slow.outcome, "busy");
  ASSERT_EQ(jobs_.submitted.size(), 2U);

  FakeClient& third = ask();
  worker_starts();
  pass(10min);
  worker_ends(timed_out, 10min);
  EXPECT_EQ(second.outcome, "timed_out");
  EXPECT_EQ(third.outcome, "timed_out");
  EXPECT_TRUE(store_.entries.empty());
}

TEST_F(Lookups, TryAnInterruptedCompileThreeTimesAndThenDecline) {
  const FakeClient& client = ask();
  worker_ends(Interruption{"", Interruption::Cause::needs_time});
  worker_ends(Interruption{"killed"});
  EXPECT_FALSE(jobs_.last_was_heavy);
  worker_ends(Interruption{"", Interruption::Cause::short_of_memory});
  EXPECT_TRUE(jobs_.last_was_heavy);
  EXPECT_EQ(client.outcome, "");
  worker_ends(Interruption{"killed"});
  EXPECT_EQ(client.outcome, "busy");
}

TEST_F(Lookups, WaitForAnOpenGuessBeforeTheyCompileAgainUnderTheRealName) {
  FakeClient& client = ask("#include \"guessed.h\"\n", 1, "/tmp/" + std::string(40, 'a') + ".cu");
  worker_wants_header();
  answer(client);
  ASSERT_TRUE(client.question.has_value());
  CompileOutput intermediate;
  intermediate.ltoir = "its symbols cannot be seen";
  worker_ends(intermediate);
  EXPECT_EQ(jobs_.submitted.size(), 1U);
  answer(client);
  ASSERT_EQ(jobs_.submitted.size(), 2U);
  worker_ends(code("A"));
  EXPECT_EQ(client.outcome, "compiled A");
}

TEST_F(Lookups, WaitForAnotherNodeAndCopyItsEntryToTheStore) {
  ask();
  worker_ends(code("A"));
  const auto other_nodes = std::exchange(cluster_.entries, {});
  store_.entries.clear();

  cluster_.is_answering = true;
  const FakeClient& client = ask();
  cluster_.entries = other_nodes;
  give_turn({nullptr, true});
  EXPECT_EQ(client.outcome, "hit A");
  EXPECT_EQ(jobs_.submitted.size(), 1U);
  EXPECT_EQ(store_.entries.size(), 1U);
  EXPECT_EQ(counters_.cluster_waits, 1U);
  EXPECT_EQ(counters_.cluster_hits, 1U);
}

TEST_F(Lookups, ThatRaceTheClusterCompileAtOnceAndBreakOffIfItHasTheEntry) {
  cluster_.is_answering = true;
  cluster_.advised = SharedTier::Patience::none;
  const FakeClient& winner = ask();
  worker_ends(code("A"));
  EXPECT_EQ(winner.outcome, "compiled A");
  EXPECT_EQ(cluster_.searches, 0);
  EXPECT_TRUE(cluster_.last_race.expired());

  store_.entries.clear();
  FakeClient& loser = ask();
  worker_wants_header();
  std::exchange(cluster_.last_race.lock()->done, nullptr)({});
  answer(loser);
  EXPECT_EQ(loser.outcome, "hit A");
  EXPECT_EQ(counters_.cluster_misses, 1U);
}

TEST_F(Lookups, ThatRaceTheClusterBreakOffAndWaitIfAnotherNodeIsCompiling) {
  cluster_.is_answering = true;
  cluster_.advised = SharedTier::Patience::none;
  ask();
  std::exchange(cluster_.last_race.lock()->done, nullptr)({nullptr, true});
  loop_.run();
  EXPECT_EQ(jobs_.cancelled, 1);
  EXPECT_EQ(jobs_.submitted.size(), 1U);
  EXPECT_EQ(cluster_.waiting.size(), 1U);
}

TEST_F(Lookups, WaitForOtherNodesAtMostThreeTimes) {
  cluster_.is_answering = true;
  ask();
  for (int wait = 0; wait < 3; ++wait) {
    EXPECT_TRUE(jobs_.submitted.empty());
    give_turn({nullptr, true});
  }
  EXPECT_EQ(jobs_.submitted.size(), 1U);
  EXPECT_EQ(counters_.cluster_misses, 1U);
}

TEST_F(Lookups, HoldTheReservationWhileTheyCompileAndLetItLapseWhileTheirClientStalls) {
  cluster_.is_answering = true;
  FakeClient& client = ask();
  const auto reservation = std::make_shared<Reservation>();
  give_turn({reservation, false});
  // Each search is for this driver, and for any.
  EXPECT_EQ(cluster_.searches, 4) << "the last holder may have finished just before";
  worker_wants_header();
  EXPECT_TRUE(reservation->has_live_holder(clock_.now(), settings_.stall_timeout));
  pass(2 * settings_.stall_timeout);
  EXPECT_FALSE(reservation->has_live_holder(clock_.now(), settings_.stall_timeout));
  answer(client);
  pass(3 * settings_.stall_timeout);
  EXPECT_TRUE(reservation->has_live_holder(clock_.now(), settings_.stall_timeout));
  worker_ends(code("A"));
  EXPECT_EQ(cluster_.entries.size(), 1U);
  EXPECT_EQ(reservation.use_count(), 1);
}

TEST_F(Lookups, LetTheReservationLapseIfTheirClientSendsEachFileJustInTime) {
  cluster_.is_answering = true;
  FakeClient& client = ask();
  const auto reservation = std::make_shared<Reservation>();
  give_turn({reservation, false});
  worker_starts();
  for (const bool is_live : {true, false}) {
    jobs_.submitted.front()->listener().probed(is_live ? "first.h" : "second.h");
    loop_.run();
    pass(settings_.stall_timeout * 3 / 4);
    answer(client);
    EXPECT_EQ(reservation->has_live_holder(clock_.now(), settings_.stall_timeout), is_live);
  }
}

TEST_F(Lookups, KeepNoReservationThatArrivesAfterTheyAreCancelled) {
  cluster_.is_answering = true;
  ask().lookup->cancel();
  const auto reservation = std::make_shared<Reservation>();
  give_turn({reservation, false});
  EXPECT_EQ(reservation.use_count(), 1);
  EXPECT_TRUE(jobs_.submitted.empty());
}

}  // namespace
}  // namespace kcache::testing
