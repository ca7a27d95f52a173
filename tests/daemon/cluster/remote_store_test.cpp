#include <gtest/gtest.h>

#include <future>

#include "common/request/keys.hpp"
#include "daemon/cluster/cluster.hpp"
#include "tests/daemon/cache/fakes.hpp"
#include "tests/daemon/cluster/memory_store.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {
namespace {

using namespace std::chrono_literals;

// Counts its calls, and holds reads and writes back for as long as a test says. Its reservations never
// expire.
class SlowStore final : public MemoryStore, public RemoteReservations {
 public:
  Result<> get(const Names& names, const Found<std::string>& found) override {
    ++reads;
    is_stuck.wait(true);
    return MemoryStore::get(names, found);
  }

  Result<> put(const std::string& name, std::string_view sealed) override {
    is_stuck.wait(true);
    return MemoryStore::put(name, sealed);
  }

  RemoteReservations* reservations() override { return has_reservations ? this : nullptr; }

  Result<std::vector<bool>> put_expiring(const std::vector<Value>& values, std::chrono::milliseconds /*life*/,
                                         Condition condition) override {
    if (condition == Condition::if_present) renewed_at_once = values.size();
    return std::vector<bool>(values.size(), true);
  }

  void go_on() {
    is_stuck = false;
    is_stuck.notify_all();
  }

  bool has_reservations = false;
  std::atomic<bool> is_stuck = false;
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
  int hits_after(Duration delay) {
    for (int number = 0; number < burst; ++number) must(store_.put(*entry(number, key(number)), 0));
    remote_->reads = 0;
    remote_->is_stuck = true;
    std::atomic<int> answers = 0;
    std::atomic<int> hits = 0;
    on_loop([&] {
      for (int number = 0; number < burst; ++number) {
        cluster_.get_result(key(number), [&, number](const Tier::Found& found) {
          if (found.output && found.output->cubin == std::to_string(number)) ++hits;
          ++answers;
        });
      }
    });
    advance(delay);
    remote_->go_on();
    wait_until("all are answered", [&] { return answers == burst; });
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
  core::Cluster cluster_{settings_, *this, store_, loop_, jobs_};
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
  EXPECT_LE(remote_->reads, 10U);
  EXPECT_EQ(cluster_.figures().skipped, 0U);
}

TEST_F(ABackEnd, ThatIsFarBehindHasEachReadCountedThatIsGivenUpOn) {
  const int hits = hits_after(1h);
  EXPECT_LT(hits, burst);
  EXPECT_EQ(cluster_.figures().skipped, static_cast<uint64_t>(burst - hits));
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
    cluster_.publish(entry(0, key(0)), 0);
    held_.resize(1);
  });
  EXPECT_EQ(renewed_at_once(), burst);
}

}  // namespace
}  // namespace kcache::testing
