#include "daemon/cluster/cluster.hpp"

#include <algorithm>
#include <future>

namespace kcache::core {
namespace {

using namespace std::chrono_literals;
using Keys = SealedStore::Keys;

// A compile that has not waited for its turn is reserved once it has taken this long.
constexpr auto slow_race = 250ms;
// Reservations are renewed this often, which is several times within their life.
constexpr auto upkeep_period = 800ms;
// A question is given up on once it has been queued for as long as this many calls may take.
constexpr int max_calls_ahead = 20;

// Giving up early costs at most a compile that another node makes too, so a long time-out is not used in
// full.
std::chrono::milliseconds longest_wait_to_reserve(std::chrono::milliseconds timeout) {
  return std::min(timeout, std::max(500ms, timeout / 3));
}

// Returns a callback that ends the race, unless that has ended or been dropped by then.
std::function<void(const SharedTier::Turn&)> ending_of(const std::shared_ptr<SharedTier::Race>& race) {
  return if_alive(race, [&done = race->done](const SharedTier::Turn& turn) {
    if (done) std::exchange(done, nullptr)(turn);
  });
}

}  // namespace

template <typename Value, typename Work>
BatchedCalls<Value> Cluster::batched(Work work, TaskThreads Cluster::*threads) {
  return {clock_, this->*threads, loop_, [this, work](const Keys& keys, TimePoint asked, const auto& answer) {
            if (clock_.now() - asked < max_calls_ahead * timeout_) {
              health_.attempt([&] { return work(keys, answer); }, keys.size());
            } else {
              health_.note_skipped(keys.size());
            }
          }};
}

Cluster::Cluster(const Settings& settings, const Clock& clock, SealedStore& store, Executor& loop,
                 const JobQueue& jobs, const LocalEntries& local)
    : settings_(settings),
      clock_(clock),
      timeout_(settings.cluster_timeout),
      is_read_only_(settings.cluster_read_only),
      store_(store),
      loop_(loop),
      jobs_(jobs),
      health_(clock, store, is_read_only_),
      lists_(batched<std::shared_ptr<const ProbeLists>>([this](const Keys& requests, const auto& answer) {
        const TimePoint start = clock_.now();
        auto read = store_.get_lists(requests, answer);
        health_.note_round_trip(clock_.now() - start);
        return read;
      })),
      entries_(batched<std::shared_ptr<const Entry>>(std::bind_front(&SealedStore::get_entries, &store))),
      reserving_(
          batched<std::optional<bool>>(std::bind_front(&SealedStore::reserve, &store), &Cluster::reservers_)),
      looks_(batched<std::optional<ReservationState>>([this](const Keys& requests, const auto& answer) {
        return store_.read_reservations(requests, looks_for_offers_, answer);
      })),
      read_ahead_(clock, store, health_, loop, lists_, entries_, local.has),
      publisher_(settings, clock, store, health_, loop, local.load, local.outline) {
  // The constructor waits briefly for the first probe, because the first requests of a new node gain most
  // from the cluster.
  const auto probed = std::make_shared<std::promise<void>>();
  upkeep_.post([this, probed] {
    health_.probe_if_due();
    probed->set_value();
  });
  probed->get_future().wait_for(2 * timeout_);
}

void Cluster::get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) {
  read_ahead_.get_lists(request, [done = std::move(done)](const std::shared_ptr<const ProbeLists>& lists) {
    done(lists ? lists : std::make_shared<const ProbeLists>());
  });
}

void Cluster::get_result(const Digest& key, std::function<void(const Found&)> done) {
  read_ahead_.get_entry(key, [done = std::move(done)](const std::shared_ptr<const Entry>& entry) {
    done(entry ? Found{entry->output, entry} : Found());
  });
}

void Cluster::publish(std::shared_ptr<const Entry> entry, uid_t owner) {
  const EntryInfo& info = entry->info;
  streaks_.note_miss(owner, info.tool,
                     std::chrono::milliseconds(std::min<uint64_t>(info.compile_ms, UINT32_MAX)),
                     clock_.now());
  read_ahead_.forget(info.request, entry->key);
  publisher_.publish(std::move(entry), owner);
}

void Cluster::remove(const Digest& key) {
  read_ahead_.forget({}, key);
  publisher_.remove(key);
}

SharedTier::Patience Cluster::patience(uid_t user, const std::string& tool, const Keys& requests) const {
  const bool is_guessed =
      std::ranges::any_of(requests, std::bind_front(&ReadAhead::has_guessed, &read_ahead_));
  const Patience wanted =
      is_guessed ? Patience::for_turn : streaks_.patience(user, tool, health_.round_trip(), clock_.now());
  return wanted == Patience::for_turn && is_reserving_slow_ ? Patience::for_search : wanted;
}

uint64_t Cluster::end_job(uid_t user) {
  streaks_.end_job(user);
  return publisher_.end_job(user);
}

void Cluster::race(const std::shared_ptr<Race>& race) {
  if (store_.has_reservations() && !is_read_only_) races_.emplace_back(clock_.now() + slow_race, race);
  const auto end_race = ending_of(race);
  for (const Digest& request : race->unsearched) {
    lists_.ask(request, [this, request, end_race](const ReadAhead::Lists& lists) {
      if (!lists || lists->empty()) return;
      // Even if the compile has won, what the job wants next may be there too.
      read_ahead_.follow(request);
      end_race({});
    });
  }
}

void Cluster::reserve_for_slow_races(TimePoint now) {
  for (; !races_.empty() && races_.front().first <= now; races_.pop_front()) {
    const auto race = races_.front().second.lock();
    if (!race || !race->done) continue;
    const Digest request = race->reservation;
    if (own_.contains(request) || awaited_.contains(request)) continue;
    // A request that asks for its turn meanwhile waits for this answer, so only one can take the reservation.
    awaited_.try_emplace(request, Awaited{ReservationWait(now, store_.life())});
    reserve(request, [this, request, end_race = ending_of(race)](std::optional<bool> taken) {
      if (!taken.has_value()) return answer_waiters(request, {});
      const Turn turn{*taken ? hold(request, false) : nullptr, /*has_waited=*/!*taken};
      answer_waiters(request, turn);
      end_race(turn);
    });
  }
}

void Cluster::take_turn(const Digest& request, std::function<void(Turn)> done) {
  if (!store_.has_reservations()) return done({});
  if (const auto held = own_.find(request); held != own_.end())
    return done({.reservation = held->second.reservation.lock()});
  const auto [awaited, is_new] =
      awaited_.try_emplace(request, Awaited{ReservationWait(clock_.now(), store_.life())});
  awaited->second.waiters.push_back(std::move(done));
  if (!is_new) return;
  if (is_read_only_) return look_at(request);
  reserve(request, [this, request](std::optional<bool> taken) {
    if (!taken.has_value()) return answer_waiters(request, {});
    if (*taken) return answer_waiters(request, {.reservation = hold(request, false)});
    if (awaited_.at(request).waiters.empty()) return answer_waiters(request, {});
    look_at(request);
  });
}

void Cluster::reserve(const Digest& request, std::function<void(std::optional<bool> taken)> done) {
  const TimePoint deadline = clock_.now() + longest_wait_to_reserve(timeout_);
  awaited_.at(request).deadline = deadline;
  reserving_.ask(request, [this, request, deadline, done = std::move(done)](std::optional<bool> taken) {
    awaited_.at(request).deadline.reset();
    if (taken.has_value()) is_reserving_slow_ = clock_.now() > deadline;
    done(taken);
  });
}

// A back end may repeat a write that stalls, and so take several time-outs to fail.
void Cluster::let_overdue_waiters_go(TimePoint now) {
  std::vector<std::function<void(Turn)>> overdue;
  for (auto& [request, awaited] : awaited_) {
    if (now <= awaited.deadline.value_or(now)) continue;
    is_reserving_slow_ = true;
    for (auto& done : std::exchange(awaited.waiters, {})) overdue.push_back(std::move(done));
  }
  for (const auto& done : overdue) done({});
}

void Cluster::look_at(const Digest& request) {
  using Verdict = ReservationWait::Verdict;
  awaited_.at(request).is_asking = true;
  looks_for_offers_ = jobs_.has_idle_workers(1);
  looks_.ask(request, [this, request](const std::optional<ReservationState>& state) {
    if (!state) return answer_waiters(request, {});
    Awaited& awaited = awaited_.at(request);
    if (state->is_offered) awaited.is_offered = true;
    switch (awaited.wait.look(*state, clock_.now(), settings_.compile_timeout)) {
      case Verdict::keep_waiting:
        awaited.is_asking = false;
        if (awaited.is_offered && has_spare_worker()) accept_offer(request);
        return;
      // A node that has tried to reserve the request knows that another had it a moment ago.
      case Verdict::none_seen:
        return answer_waiters(request, {.reservation = nullptr, .has_waited = !is_read_only_});
      case Verdict::ended: return answer_waiters(request, {.reservation = nullptr, .has_waited = true});
      case Verdict::give_up: return answer_waiters(request, {});
    }
  });
}

// Returns whether a worker is idle, beyond those that will be needed for the offers accepted so far.
bool Cluster::has_spare_worker() const {
  if (!jobs_.has_idle_workers(1)) return false;
  size_t promised = accepting_;
  for (const auto& [request, own] : own_) {
    if (own.was_taken_over && own.reservation.lock()->stage() == Stage::looking_up) ++promised;
  }
  return jobs_.has_idle_workers(promised + 1);
}

// These calls are not batched, as there are never more of them than idle workers.
void Cluster::accept_offer(const Digest& request) {
  // A read-only node compiles for itself, and leaves the offer to a node that would publish the result.
  if (is_read_only_) return answer_waiters(request, {});
  Awaited& awaited = awaited_.at(request);
  awaited.is_asking = true;
  awaited.is_offered = false;
  ++accepting_;
  reservers_.post([this, request, holder = awaited.wait.holder()] {
    Result<bool> result;
    const bool is_answered = health_.attempt([&] { return result = store_.accept_offer(request, holder); });
    loop_.post([this, request, is_answered, is_accepted = is_answered && *result] {
      --accepting_;
      if (!is_answered) return answer_waiters(request, {});
      if (is_accepted) return answer_waiters(request, {.reservation = hold(request, true)});
      awaited_.at(request).is_asking = false;
    });
  });
}

void Cluster::answer_waiters(const Digest& request, const Turn& turn) {
  const auto awaited = awaited_.extract(request);
  for (const auto& done : awaited.mapped().waiters) done(turn);
}

std::shared_ptr<Reservation> Cluster::hold(const Digest& request, bool was_taken_over) {
  std::shared_ptr<Reservation> reservation(new Reservation{request, request, {}}, [this](Reservation* ended) {
    release(*ended);
    delete ended;
  });
  own_[request] = {reservation, was_taken_over};
  return reservation;
}

void Cluster::release(const Reservation& reservation) {
  const Digest& request = reservation.request;
  const Own own = std::move(own_.extract(request).mapped());
  if (own.is_offered) stale_offers_.push_back(request);
  const auto place = ended_.insert(ended_.end(), request);
  publisher_.release(request, reservation.awaited, [this, place] { ended_.erase(place); });
}

void Cluster::tick() {
  const TimePoint now = clock_.now();
  // The keys are copied, as accepting an offer can end a wait and start others.
  Keys offered;
  for (const auto& [request, awaited] : awaited_) {
    if (awaited.is_asking) continue;
    if (now >= awaited.wait.next_look()) {
      look_at(request);
    } else if (awaited.is_offered) {
      offered.push_back(request);
    }
  }
  for (const Digest& request : offered) {
    if (!has_spare_worker()) break;
    accept_offer(request);
  }
  let_overdue_waiters_go(now);
  reserve_for_slow_races(now);
  read_ahead_.tick();
  publisher_.tick();
  if (!is_offering_) update_offers();
  if (now >= next_upkeep_ && !in_upkeep_) start_upkeep(now);
}

// Only one change of the offers is under way at a time, so that they cannot hold up the renewals.
void Cluster::update_offers() {
  // Every job is queued for a moment, which is worth an offer only if it has to wait for another to end.
  const bool makes_offers = is_up() && jobs_.backlogged();
  Keys made;
  Keys withdrawn = std::exchange(stale_offers_, {});
  for (auto& [request, own] : own_) {
    const bool is_offered = makes_offers && own.reservation.lock()->stage() == Stage::queued;
    if (std::exchange(own.is_offered, is_offered) == is_offered) continue;
    (is_offered ? made : withdrawn).push_back(request);
  }
  if (made.empty() && withdrawn.empty()) return;
  is_offering_ = true;
  upkeep_.post([this, made = std::move(made), withdrawn = std::move(withdrawn)] {
    health_.attempt([&] { return store_.withdraw_offers(withdrawn); }, withdrawn.size());
    health_.attempt([&] { return store_.offer(made); }, made.size());
    is_offering_ = false;
  });
}

void Cluster::start_upkeep(TimePoint now) {
  in_upkeep_ = true;
  next_upkeep_ = now + upkeep_period;
  Keys held(ended_.begin(), ended_.end());
  for (const auto& [request, own] : own_) {
    if (own.reservation.lock()->has_live_holder(now, settings_.stall_timeout)) held.push_back(request);
  }
  upkeep_.post([this, held = std::move(held)] {
    health_.probe_if_due();
    health_.attempt([&] { return store_.renew(held); }, held.size());
    store_.close_idle_connections(clock_.now());
    in_upkeep_ = false;
  });
}

void Cluster::stop() {
  const auto flushed = std::make_shared<std::promise<void>>();
  loop_.post([this, flushed] {
    publisher_.flush();
    flushed->set_value();
  });
  flushed->get_future().wait();
  read_ahead_.stop();
  readers_.stop();
  reservers_.stop();
  publisher_.stop();
  upkeep_.stop();
}

}  // namespace kcache::core
