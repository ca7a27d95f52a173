#include <gtest/gtest.h>

#include <future>

#include "common/request/keys.hpp"
#include "daemon/cluster/back_ends/back_ends.hpp"
#include "daemon/cluster/cluster.hpp"
#include "daemon/cluster/folder/bounded_calls.hpp"
#include "daemon/store/labels.hpp"
#include "tests/daemon/cache/fakes.hpp"
#include "tests/daemon/cluster/memory_store.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

using namespace std::chrono_literals;

// Counts its calls, and holds reads and writes back for as long as a test says. Its reservations never
// expire.
class SlowStore final : public MemoryStore, public RemoteReservations {
 public:
  Result<> get(const Names& names, const Found<std::string>& found) override {
    if (!names.empty() && contains(names.front(), ":entry:")) ++reads;
    is_stuck.wait(true);
    return MemoryStore::get(names, found);
  }

  Result<> put(const std::string& name, std::string_view sealed) override {
    is_stuck.wait(true);
    return MemoryStore::put(name, sealed);
  }

  RemoteReservations* reservations() override { return has_reservations ? this : nullptr; }

  Result<> get_expiring(const Names& names, const Found<std::string>& found) override {
    return get(names, found);
  }

  Result<std::vector<bool>> exchange(const std::vector<Change>& changes,
                                     std::chrono::milliseconds /*life*/) override {
    are_reservations_stuck.wait(true);
    if (changes.front().expected && changes.front().value) renewed_at_once = changes.size();
    return std::vector<bool>(changes.size(), !is_reserved_elsewhere);
  }

  void go_on() {
    is_stuck = false;
    is_stuck.notify_all();
    are_reservations_stuck = false;
    are_reservations_stuck.notify_all();
  }

  bool has_reservations = false;
  std::atomic<bool> is_reserved_elsewhere = false;
  std::atomic<bool> is_stuck = false;
  std::atomic<bool> are_reservations_stuck = false;
  std::atomic<size_t> reads = 0;
  std::atomic<size_t> renewed_at_once = 0;
};

// The real Cluster and SealedStore, above a back end in memory.
class ABackEnd : public ::testing::Test, public Clock {
 protected:
  static constexpr int burst = 300;

  void SetUp() override {
    wait_until("the back end is up", [&] { return cluster_.is_up(); });
  }

  void TearDown() override {
    remote_->go_on();
    on_loop([&] { held_.clear(); });
    cluster_.stop();
    loop_.stop();
  }

  TimePoint now() const override { return time_; }
  void advance(Duration step) { time_ = now() + step; }

  static Digest key(int number) { return content_digest(std::to_string(number)); }

  // The entry's code is its number, and its compile has probed a header of that name.
  static std::shared_ptr<const Entry> entry(int number, const Digest& request) {
    Entry made;
    made.key = key(number);
    made.probes = PathList(std::to_string(number) + '\0');
    made.info.request = request;
    made.info.probe_list = probe_list_key(made.probes);
    CompileOutput output;
    output.cubin = std::to_string(number);
    made.output = share_output(std::move(output));
    return std::make_shared<const Entry>(std::move(made));
  }

  void on_loop(const std::function<void()>& task) {
    const auto done = std::make_shared<std::promise<void>>();
    loop_.post([&task, done] {
      task();
      done->set_value();
    });
    done->get_future().wait();
  }

  // Calls `ask` on the loop, and waits for the value that it passes on.
  template <typename Value>
  Value answer_to(const std::function<void(std::function<void(Value)>)>& ask) {
    const auto answer = std::make_shared<std::promise<Value>>();
    on_loop([&] { ask([answer](Value value) { answer->set_value(std::move(value)); }); });
    return answer->get_future().get();
  }

  // Asks for a burst of entries, for which the back end is stuck this long. Returns how many have hit.
  int hits_after(Duration delay, int count = burst) {
    for (int number = 0; number < count; ++number) must(store_.put(*entry(number, key(number)), 0));
    remote_->reads = 0;
    remote_->is_stuck = true;
    std::atomic<int> answers = 0;
    std::atomic<int> hits = 0;
    on_loop([&] {
      for (int number = 0; number < count; ++number) {
        cluster_.get_result(key(number), [&, number](const Tier::Found& found) {
          if (found.output && found.output->cubin == std::to_string(number)) ++hits;
          ++answers;
        });
      }
    });
    advance(delay);
    remote_->go_on();
    wait_until("all are answered", [&] { return answers == count; });
    return hits;
  }

  struct Busy final : ReservationHolder {
    std::optional<TimePoint> awaits_client_since() const override { return std::nullopt; }
  };

  std::atomic<TimePoint> time_ = TimePoint();
  const Settings settings_;
  const FakeJobs jobs_{};
  const Busy holder_{};
  std::vector<std::shared_ptr<Reservation>> held_;
  SlowStore* const remote_ = new SlowStore;
  SealedStore store_{std::unique_ptr<RemoteStore>(remote_), ClusterCipher(std::string(32, 'k')),
                     settings_.cluster_timeout};
  TaskThreads loop_{1};
  core::Cluster cluster_{settings_,
                         *this,
                         store_,
                         loop_,
                         jobs_,
                         {[](const Digest&) { return false; }, [](const Digest&) { return std::nullopt; },
                          [](const Digest&) { return std::nullopt; }}};
};

TEST_F(ABackEnd, OfThreeMethodsSharesEntriesAndTheirNewestLists) {
  const Digest request = content_digest("request");
  on_loop([&] {
    for (int number = 0; number < 20; ++number) cluster_.publish(entry(number, request), 7);
  });
  wait_until("all are published", [&] { return cluster_.figures().published == 20; });
  const auto lists =
      answer_to<std::shared_ptr<const ProbeLists>>([&](auto done) { cluster_.get_lists(request, done); });
  ASSERT_EQ(lists->size(), 16U);
  EXPECT_EQ(lists->front().key, entry(19, request)->info.probe_list);
  EXPECT_EQ(lists->front().owners, std::vector<uid_t>{7});

  const auto found = [&] {
    return answer_to<Tier::Found>([&](auto done) { cluster_.get_result(key(3), done); }).output;
  };
  const auto output = found();
  ASSERT_TRUE(output);
  EXPECT_EQ(output->cubin, "3");
  EXPECT_EQ(must(store_.count({key(3), key(4), key(20)})), 2U);
  EXPECT_EQ(must(store_.remove({key(3), key(20)})), 1U);
  EXPECT_FALSE(found());
}

TEST_F(ABackEnd, WithoutReservationsLetsEachNodeCompileAtOnce) {
  const auto turn = answer_to<SharedTier::Turn>([&](auto done) { cluster_.take_turn(key(1), done); });
  EXPECT_FALSE(turn.reservation);
  EXPECT_FALSE(turn.has_waited);
}

TEST_F(ABackEnd, ServesAllOfABurstInAFewCallsThoughTheyWaitForAThread) {
  EXPECT_EQ(hits_after(2 * settings_.cluster_timeout), burst);
  // Each of the eight threads may first take one question alone.
  EXPECT_LE(remote_->reads, 14U);
  EXPECT_EQ(cluster_.figures().skipped, 0U);
}

TEST_F(ABackEnd, ThatIsFarBehindHasEachReadCountedThatIsGivenUpOn) {
  // Some must still be queued when the time passes, though each of eight threads may have taken 64.
  constexpr int count = 600;
  const int hits = hits_after(1h, count);
  EXPECT_LT(hits, count);
  EXPECT_EQ(cluster_.figures().skipped, static_cast<uint64_t>(count - hits));
}

TEST_F(ABackEnd, RenewsAllReservationsInOneCallUntilTheirEntriesAreWritten) {
  remote_->has_reservations = true;
  for (int number = 0; number < burst; ++number) {
    held_.push_back(
        answer_to<SharedTier::Turn>([&](auto done) { cluster_.take_turn(key(number), done); }).reservation);
    ASSERT_TRUE(held_.back());
    held_.back()->holders.insert(&holder_);
  }
  const auto renewed_at_once = [&] {
    remote_->renewed_at_once = 0;
    advance(1s);
    wait_until("reservations are renewed", [&] {
      on_loop([&] { cluster_.tick(); });
      return remote_->renewed_at_once > 0;
    });
    return static_cast<int>(remote_->renewed_at_once);
  };
  EXPECT_EQ(renewed_at_once(), burst);
  remote_->is_stuck = true;
  on_loop([&] {
    for (int number = 0; number < burst; ++number) cluster_.publish(entry(number, key(number)), 0);
    held_.resize(1);
  });
  EXPECT_EQ(renewed_at_once(), burst);
}

TEST_F(ABackEnd, TellsARaceOfAnEntryAtOnceAndReservesItOnlyIfItIsSlow) {
  remote_->has_reservations = true;
  must(store_.put(*entry(1, key(1)), 0));
  const auto outcome_of = [&](int number, Duration compile_time) {
    std::shared_ptr<SharedTier::Race> race;
    auto text = answer_to<std::string>([&](auto done) {
      const auto describe = [done](const SharedTier::Turn& turn) {
        if (turn.reservation) return done("reserved");
        done(turn.has_waited ? "reserved elsewhere" : "found");
      };
      race = std::make_shared<SharedTier::Race>(SharedTier::Race{{key(number)}, key(number), describe});
      cluster_.race(race);
      advance(compile_time);
      cluster_.tick();
    });
    on_loop([&] { race.reset(); });
    return text;
  };
  EXPECT_EQ(outcome_of(1, 100ms), "found");
  EXPECT_EQ(outcome_of(2, 1s), "reserved");
  remote_->is_reserved_elsewhere = true;
  EXPECT_EQ(outcome_of(3, 1s), "reserved elsewhere");
}

TEST_F(ABackEnd, WhoseWritesStallHoldsUpNoReadAndOnlyTheFirstMisses) {
  using enum SharedTier::Patience;
  const auto patience = [&] {
    return answer_to<SharedTier::Patience>([&](auto done) { done(cluster_.patience(0, "", {key(0)})); });
  };
  remote_->has_reservations = true;
  remote_->are_reservations_stuck = true;
  const auto answers = std::make_shared<std::atomic<int>>(0);
  for (int number = 0; number < burst; ++number)
    on_loop([&] {
      cluster_.take_turn(key(number), [answers](const SharedTier::Turn& /*turn*/) { ++*answers; });
    });
  EXPECT_FALSE(answer_to<Tier::Found>([&](auto done) { cluster_.get_result(key(0), done); }).output);
  on_loop([&] { cluster_.tick(); });
  EXPECT_EQ(*answers, 0);
  EXPECT_EQ(patience(), for_turn);

  advance(2 * settings_.cluster_timeout);
  on_loop([&] { cluster_.tick(); });
  EXPECT_EQ(*answers, burst);
  EXPECT_EQ(patience(), for_search);

  remote_->is_reserved_elsewhere = true;
  remote_->go_on();
  int number = burst;
  wait_until("misses take turns again", [&] {
    answer_to<SharedTier::Turn>([&](auto done) { cluster_.take_turn(key(++number), done); });
    return patience() == for_turn;
  });
  EXPECT_EQ(*answers, burst);
}

TEST(AMissStreak, WaitsOnlyForRoundTripsThatCostLessThanBuilding) {
  using enum SharedTier::Patience;
  const auto after = [](int misses, const std::string& tool, Duration build, Duration round_trip = 50ms) {
    MissStreaks streaks;
    for (int miss = 0; miss < misses; ++miss) streaks.note_miss(1, tool, build, {});
    EXPECT_EQ(streaks.patience(2, tool, round_trip, {}), for_turn);
    EXPECT_EQ(streaks.patience(1, "other", round_trip, {}), for_turn);
    EXPECT_EQ(streaks.patience(1, tool, round_trip, TimePoint(1h)), for_turn);
    const auto patience = streaks.patience(1, tool, round_trip, {});
    streaks.note_hit(1, tool);
    EXPECT_EQ(streaks.patience(1, tool, round_trip, {}), for_turn);
    return patience;
  };
  EXPECT_EQ(after(1, "", 20ms), none);
  EXPECT_EQ(after(2, "", 200ms), for_turn);
  EXPECT_EQ(after(3, "", 1h), none);
  EXPECT_EQ(after(100, "", 20ms, 1ms), for_turn);
  EXPECT_EQ(after(5, "tool", 300ms), for_search);
  EXPECT_EQ(after(7, "tool", 300ms), none);
  EXPECT_EQ(after(100, "tool", 1s), for_turn);
  EXPECT_EQ(after(100, "tool", 0s), for_turn);
}

TEST(ABoundedCall, ThatHangsIsLeftBehindAndNoOtherStartsUntilItEnds) {
  BoundedCalls calls("the folder", 10ms);
  const auto is_stuck = std::make_shared<std::atomic<bool>>(true);
  const auto started = std::make_shared<std::atomic<int>>(0);
  const auto call = [&] {
    return calls.call<int>([is_stuck, started](const auto& /*progress*/) {
      ++*started;
      is_stuck->wait(true);
      return 7;
    });
  };
  for (int tries = 0; tries < 3; ++tries) EXPECT_EQ(call().error().code, ErrorCode::unreachable);
  wait_until("the call has started", [&] { return *started > 0; });
  EXPECT_EQ(*started, 1);
  *is_stuck = false;
  is_stuck->notify_all();
  wait_until("calls are made again", [&] { return static_cast<bool>(call()); });
}

// The parameter is the scheme. Each SealedStore stands for a node.
class RealBackEnd : public ::testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<SealedStore> new_node() {
    Settings settings;
    if (GetParam() == "redis" && !redis_) redis_.emplace(scratch_);
    settings.cluster = redis_ ? redis_->url() : "file://" + scratch_.root();
    settings.cluster_key = scratch_.write("key", std::string(32, 'k'));
    settings.cluster_timeout = 1min;
    return must(open_cluster_store(settings));
  }

  const Scratch scratch_;
  std::optional<RedisServer> redis_;
};

INSTANTIATE_TEST_SUITE_P(Each, RealBackEnd, ::testing::Values("redis", "file"),
                         [](const auto& kind) { return kind.param; });

TEST_P(RealBackEnd, LeavesASuccessorsReservationAloneAtALateRenewalOrRelease) {
  const auto first = new_node();
  const auto successor = new_node();
  const Digest request = content_digest("request");
  const auto reserves = [&](SealedStore& node) {
    bool is_taken = false;
    must(node.reserve({request}, [&](size_t /*index*/, bool taken) { is_taken = taken; }));
    return is_taken;
  };
  const auto state = [&] {
    ReservationState seen;
    must(first->read_reservations({request}, false,
                                  [&](size_t /*index*/, auto read) { seen = std::move(read); }));
    return seen;
  };
  ASSERT_TRUE(reserves(*first));
  EXPECT_FALSE(reserves(*successor));
  must(first->release(request));
  must(first->renew({request}));
  ASSERT_TRUE(reserves(*successor));
  const ReservationState taken = state();
  must(first->renew({request}));
  must(first->release(request));
  EXPECT_EQ(state().stamp, taken.stamp);
  must(successor->renew({request}));
  EXPECT_EQ(state().holder, taken.holder);
  EXPECT_NE(state().stamp, taken.stamp);
}

TEST_P(RealBackEnd, DropsALabelOnlyIfItIsOldAndHasManyNewerOnes) {
  const auto node = new_node();
  const Digest request = content_digest("request");
  // Returns the labels that there are afterwards.
  const auto add = [&](int first, int last, std::chrono::hours time) {
    for (int number = first; number <= last; ++number) {
      Entry entry{content_digest(std::to_string(number)),
                  {},
                  probes_of_label(std::to_string(number)),
                  {},
                  share_output({})};
      entry.info.request = request;
      entry.info.probe_list = probe_list_key(entry.probes);
      must(node->put(entry, 0, SealedStore::WallTime(time + std::chrono::seconds(number))));
    }
    std::set<int> labels;
    must(node->get_lists({request}, [&](size_t /*index*/, const auto& lists) {
      for (const ProbeList& list : *lists) labels.insert(std::stoi(label_in(list.paths)));
    }));
    return labels;
  };
  EXPECT_EQ(add(1, 600, 0h).size(), 600U);
  const std::set<int> left = add(601, 660, 2h);
  EXPECT_GE(left.size(), 512U);
  EXPECT_LT(left.size(), 572U);
  EXPECT_EQ(static_cast<size_t>(*left.begin()), 661 - left.size());
}

TEST_P(RealBackEnd, LosesNoMemberThatNodesAddTogether) {
  const auto node = new_node();
  const std::string name = node->cipher().name("lists", {});
  std::vector<std::future<Result<>>> additions;
  for (int number = 0; number < 6; ++number) {
    additions.push_back(std::async(std::launch::async, [&, number] {
      return node->remote().add_to_group(name, {std::to_string(number), "value"}, 16);
    }));
  }
  for (auto& addition : additions) must(addition.get());
  size_t members = 0;
  must(node->remote().get_groups({name},
                                 [&](size_t /*index*/, const auto& group) { members = group.size(); }));
  EXPECT_EQ(members, additions.size());
}

}  // namespace
}  // namespace kcache::testing
