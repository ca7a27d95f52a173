#include "daemon/cluster/cluster.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

using namespace std::chrono_literals;
using Keys = SealedStore::Keys;

constexpr uint64_t max_unpublished_bytes = 256 * mebibyte;
constexpr auto longest_pause = 30s;
constexpr auto shortest_pause = 500ms;
// Reservations are renewed this often, which is several times within their life.
constexpr auto upkeep_period = 800ms;
// A question is given up on once it has been queued for as long as this many calls may take.
constexpr int max_calls_ahead = 20;

}  // namespace

// Makes a call about `count` keys unless the cluster is down, and returns whether it has succeeded.
template <typename Work>
bool Cluster::attempt(Work work, size_t count) {
  if (count == 0) return true;
  if (!is_up_) {
    skipped_ += count;
    return false;
  }
  const auto result = work();
  if (!result) note_failure(result.error());
  return static_cast<bool>(result);
}

template <typename Value, typename Work>
BatchedCalls<Value> Cluster::batched(Work work) {
  return {clock_, readers_, loop_, [this, work](const Keys& keys, TimePoint asked, const auto& answer) {
            if (clock_.now() - asked < max_calls_ahead * timeout_) {
              attempt([&] { return work(keys, answer); }, keys.size());
            } else {
              skipped_ += keys.size();
            }
          }};
}

Cluster::Cluster(const Settings& settings, const Clock& clock, SealedStore& store, Executor& loop,
                 const JobQueue& jobs)
    : settings_(settings),
      clock_(clock),
      timeout_(settings.cluster_timeout),
      is_read_only_(settings.cluster_read_only),
      store_(store),
      loop_(loop),
      jobs_(jobs),
      lists_(batched<std::shared_ptr<const ProbeLists>>(std::bind_front(&SealedStore::get_lists, &store))),
      entries_(batched<std::shared_ptr<const Entry>>(std::bind_front(&SealedStore::get_entries, &store))),
      reserving_(batched<std::optional<bool>>(std::bind_front(&SealedStore::reserve, &store))),
      looks_(batched<std::optional<ReservationState>>([this](const Keys& requests, const auto& answer) {
        return store_.read_reservations(requests, looks_for_offers_, answer);
      })) {
  // The constructor waits briefly for the first probe, because the first requests of a new node gain most
  // from the cluster.
  const auto probed = std::make_shared<std::promise<void>>();
  figures_.trouble = "it has not answered yet";
  upkeep_.post([this, probed] {
    probe();
    probed->set_value();
  });
  probed->get_future().wait_for(2 * timeout_);
}

void Cluster::probe() {
  const Result<> probed = store_.probe(!is_read_only_);
  const Lock lock(figures_mutex_);
  const std::string trouble = probed ? "" : probed.error().message;
  if (probed) {
    spdlog::info("the cluster answers");
    up_since_ = clock_.now();
  } else if (trouble != figures_.trouble) {
    spdlog::warn("going on without the cluster: {}", printable(trouble));
  }
  figures_.trouble = trouble;
  is_up_ = static_cast<bool>(probed);
}

// A failure is counted, and a lack of an answer marks the cluster as down.
void Cluster::note_failure(const Error& error) {
  const Lock lock(figures_mutex_);
  ++figures_.errors;
  if (error.code == ErrorCode::unreachable) {
    const bool was_up = is_up_.exchange(false);
    if (!was_up) return;
    figures_.trouble = error.message;
    const bool failed_soon = clock_.now() - up_since_ < longest_pause;
    pause_ = failed_soon ? std::clamp<Duration>(2 * pause_, shortest_pause, longest_pause) : Duration();
    next_probe_ = clock_.now() + pause_;
    spdlog::warn("going on without the cluster: {}", printable(figures_.trouble));
  } else if (error.code == ErrorCode::io) {
    const bool is_first_refusal = figures_.refusal.empty();
    figures_.refusal = error.message;
    if (is_first_refusal) spdlog::warn("the cluster refuses a command: {}", printable(error.message));
  }
}

void Cluster::get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) {
  lists_.ask(request, [done = std::move(done)](const std::shared_ptr<const ProbeLists>& lists) {
    done(lists ? lists : std::make_shared<const ProbeLists>());
  });
}

void Cluster::get_result(const Digest& key, std::function<void(const Found&)> done) {
  entries_.ask(key, [done = std::move(done)](const std::shared_ptr<const Entry>& entry) {
    done(entry ? Found{entry->output, entry} : Found());
  });
}

void Cluster::publish(std::shared_ptr<const Entry> entry, uid_t owner) {
  if (is_read_only_) return;
  if (!is_up_ || unpublished_bytes_ > max_unpublished_bytes) {
    ++skipped_;
    return;
  }
  const uint64_t size = entry->output->size();
  unpublished_bytes_ += size;
  writer_.post([this, entry = std::move(entry), owner, size] {
    const bool published = attempt([&] { return store_.put(*entry, owner); });
    unpublished_bytes_ -= size;
    const Lock lock(figures_mutex_);
    if (published) {
      ++figures_.published;
      figures_.refusal.clear();
    }
  });
}

void Cluster::remove(const Digest& key) {
  if (!is_read_only_) writer_.post([this, key] { attempt([&] { return store_.remove({key}); }); });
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
  reserving_.ask(request, [this, request](std::optional<bool> taken) {
    if (!taken.has_value()) return answer_waiters(request, {});
    if (*taken) return answer_waiters(request, {.reservation = hold(request, false)});
    look_at(request);
  });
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
  readers_.post([this, request, holder = awaited.wait.holder()] {
    Result<bool> result;
    const bool is_answered = attempt([&] { return result = store_.accept_offer(request, holder); });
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
  std::shared_ptr<Reservation> reservation(new Reservation{request, {}}, [this](Reservation* ended) {
    release(ended->request);
    delete ended;
  });
  own_[request] = {reservation, was_taken_over};
  return reservation;
}

void Cluster::release(const Digest& request) {
  const Own own = std::move(own_.extract(request).mapped());
  if (own.is_offered) stale_offers_.push_back(request);
  const auto place = ended_.insert(ended_.end(), {request, own.was_offered});
  writer_.post([this, place, held = *place] {
    attempt([&] { return store_.release(held); });
    loop_.post([this, place] { ended_.erase(place); });
  });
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
  if (!is_offering_) update_offers();
  if (now >= next_upkeep_ && !in_upkeep_) start_upkeep(now);
}

// Only one change of the offers is under way at a time, so that they cannot hold up the renewals.
void Cluster::update_offers() {
  // Every job is queued for a moment, which is worth an offer only if it has to wait for another to end.
  const bool makes_offers = is_up_ && jobs_.backlogged();
  Keys made;
  Keys withdrawn = std::exchange(stale_offers_, {});
  for (auto& [request, own] : own_) {
    const bool is_offered = makes_offers && own.reservation.lock()->stage() == Stage::queued;
    if (std::exchange(own.is_offered, is_offered) == is_offered) continue;
    own.was_offered = true;
    (is_offered ? made : withdrawn).push_back(request);
  }
  if (made.empty() && withdrawn.empty()) return;
  is_offering_ = true;
  upkeep_.post([this, made = std::move(made), withdrawn = std::move(withdrawn)] {
    attempt([&] { return store_.withdraw_offers(withdrawn); }, withdrawn.size());
    attempt([&] { return store_.offer(made); }, made.size());
    is_offering_ = false;
  });
}

void Cluster::start_upkeep(TimePoint now) {
  in_upkeep_ = true;
  next_upkeep_ = now + upkeep_period;
  std::vector<SealedStore::Held> held(ended_.begin(), ended_.end());
  for (const auto& [request, own] : own_) {
    if (own.reservation.lock()->has_live_holder(now, settings_.stall_timeout))
      held.push_back({request, own.was_offered});
  }
  upkeep_.post([this, held = std::move(held)] {
    if (!is_up_ && clock_.now() >= next_probe_.load()) probe();
    attempt([&] { return store_.renew(held); }, held.size());
    store_.close_idle_connections(clock_.now());
    in_upkeep_ = false;
  });
}

Cluster::Figures Cluster::figures() const {
  const Lock lock(figures_mutex_);
  Figures figures = figures_;
  figures.skipped = skipped_;
  figures.rejected = store_.rejected;
  figures.bytes_read = store_.bytes_read;
  figures.bytes_written = store_.bytes_written;
  return figures;
}

void Cluster::stop() {
  readers_.stop();
  writer_.stop();
  upkeep_.stop();
}

}  // namespace kcache::core
