#include "daemon/cluster/cluster.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "daemon/cluster/tls_context.hpp"

namespace kcache::core {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t max_unpublished_bytes = 256 * mebibyte;
constexpr auto longest_pause = 30s;
constexpr auto shortest_pause = 500ms;
// Held reservations are renewed this often, which is several times within `reservation_life`.
constexpr auto upkeep_period = 800ms;

// Adds the callback, and returns whether it is the first for its key.
template <typename Map, typename Done>
bool add_callback(Map& awaited, const Digest& key, Done done) {
  auto& callbacks = awaited[key];
  callbacks.push_back(std::move(done));
  return callbacks.size() == 1;
}

template <typename Map, typename Value>
void call_all(Map& awaited, const Digest& key, const Value& value) {
  const auto waiting = awaited.extract(key);
  for (const auto& done : waiting.mapped()) done(value);
}

}  // namespace

Result<std::unique_ptr<SealedStore>> Cluster::open_store(const Settings& settings) {
  if (settings.cluster.empty()) return std::unique_ptr<SealedStore>();
  auto address = RedisAddress::parse(settings.cluster);
  if (!address) return address.error();
  auto cipher = ClusterCipher::open(settings.cluster_key);
  if (!cipher) return cipher.error();
  if (!address->user.empty() && settings.cluster_password.empty())
    return Error{ErrorCode::invalid_argument,
                 "cluster has a user in it, and so needs the file cluster-password"};
  if (!settings.cluster_password.empty()) {
    const auto text = read_file(settings.cluster_password);
    if (!text) return text.error();
    address->password = without_byte_order_mark(text->substr(0, text->find_last_not_of("\r\n") + 1));
    if (address->password.empty())
      return Error{ErrorCode::invalid_argument,
                   "the password file " + settings.cluster_password + " is empty"};
  }
  if (address->uses_tls) {
    auto tls = TlsContext::open(settings.cluster_ca);
    if (!tls) return tls.error();
    address->tls = std::make_shared<const TlsContext>(std::move(*tls));
  } else if (!settings.cluster_ca.empty()) {
    return Error{ErrorCode::invalid_argument,
                 "cluster-ca is set, but redis:// does not use TLS. Write rediss://, or remove cluster-ca"};
  }
  return std::make_unique<SealedStore>(std::move(*address), std::move(*cipher), settings.cluster_timeout);
}

Cluster::Cluster(const Settings& settings, const Clock& clock, SealedStore& store, Executor& loop,
                 const JobQueue& jobs)
    : settings_(settings),
      clock_(clock),
      timeout_(settings.cluster_timeout),
      is_read_only_(settings.cluster_read_only),
      store_(store),
      loop_(loop),
      jobs_(jobs) {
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

// Returns whether the call succeeded. A failure is counted, and a lack of an answer marks the cluster as
// down.
template <typename T>
bool Cluster::note_result(const Result<T>& result) {
  if (result) return true;
  const Lock lock(figures_mutex_);
  ++figures_.errors;
  const Error& error = result.error();
  if (error.code == ErrorCode::unreachable) {
    const bool was_up = is_up_.exchange(false);
    if (!was_up) return false;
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
  return false;
}

// Runs `work` on a reader thread, and then `done` on the loop. `done` gets nothing if the cluster is down, if
// the call fails, or if the call has already been queued for as long as it may take.
template <typename T, typename Work, typename Done>
void Cluster::ask(Work work, Done done) {
  readers_.post([this, work, done, asked = clock_.now()] {
    std::optional<T> value;
    if (is_up_ && clock_.now() - asked < timeout_) {
      Result<T> result = work();
      if (note_result(result)) value = std::move(*result);
    } else {
      ++skipped_;
    }
    loop_.post([done, value = std::move(value)]() mutable { done(std::move(value)); });
  });
}

void Cluster::get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) {
  const bool is_first = add_callback(awaited_lists_, request, std::move(done));
  if (!is_first) return;
  const auto answer = [this, request](std::optional<ProbeLists> lists) {
    call_all(awaited_lists_, request,
             std::make_shared<const ProbeLists>(std::move(lists).value_or(ProbeLists())));
  };
  ask<ProbeLists>([this, request] { return store_.get_lists(request); }, answer);
}

void Cluster::get_result(const Digest& key, std::function<void(const Found&)> done) {
  const bool is_first = add_callback(awaited_entries_, key, std::move(done));
  if (!is_first) return;
  const auto answer = [this, key](std::optional<std::optional<Entry>> entry) {
    Found found;
    if (entry && *entry) {
      found.entry = std::make_shared<const Entry>(std::move(**entry));
      found.output = found.entry->output;
    }
    call_all(awaited_entries_, key, found);
  };
  ask<std::optional<Entry>>([this, key] { return store_.get_entry(key); }, answer);
}

void Cluster::take_turn(const Digest& request, std::function<void(Turn)> done) {
  if (const auto held = reservations_.find(request); held != reservations_.end())
    return done({.reservation = held->second.reservation.lock()});
  const auto [awaited, is_new] =
      awaited_reservations_.try_emplace(request, AwaitedReservation{ReservationWait(clock_.now())});
  awaited->second.waiters.push_back(std::move(done));
  if (!is_new) return;
  if (is_read_only_) return check_reservation(request);
  const auto answer = [this, request](std::optional<bool> taken) {
    if (!taken.has_value()) return answer_waiters(request, {});
    if (*taken) return answer_waiters(request, {.reservation = make_reservation(request, false)});
    check_reservation(request);
  };
  ask<bool>([this, request] { return store_.take_reservation(request); }, answer);
}

void Cluster::check_reservation(const Digest& request) {
  awaited_reservations_.at(request).is_asking = true;
  const auto answer = [this, request](std::optional<ReservationState> state) {
    if (!state) return answer_waiters(request, {});
    AwaitedReservation& awaited = awaited_reservations_.at(request);
    if (state->is_offered) awaited.is_offered = true;
    switch (awaited.wait.look(std::move(*state), clock_.now(), settings_.compile_timeout)) {
      case ReservationWait::Verdict::keep_waiting:
        awaited.is_asking = false;
        if (awaited.is_offered && has_spare_worker()) accept_offer(request);
        return;
      // A node that has tried to take the reservation knows that there was one a moment ago.
      case ReservationWait::Verdict::none_seen:
        return answer_waiters(request, {.reservation = nullptr, .has_waited = !is_read_only_});
      case ReservationWait::Verdict::ended:
        return answer_waiters(request, {.reservation = nullptr, .has_waited = true});
      case ReservationWait::Verdict::give_up: return answer_waiters(request, {});
    }
  };
  const bool with_offer = jobs_.has_idle_workers(1);
  ask<ReservationState>([this, request, with_offer] { return store_.read_reservation(request, with_offer); },
                        answer);
}

// Returns whether a worker is idle, beyond those that will be needed for the offers accepted so far.
bool Cluster::has_spare_worker() const {
  if (!jobs_.has_idle_workers(1)) return false;
  size_t promised = accepting_;
  for (const auto& [request, own] : reservations_) {
    if (own.was_taken_over && own.reservation.lock()->stage() == Stage::looking_up) ++promised;
  }
  return jobs_.has_idle_workers(promised + 1);
}

void Cluster::accept_offer(const Digest& request) {
  // A read-only node compiles for itself, and leaves the offer to a node that would publish the result.
  if (is_read_only_) return answer_waiters(request, {});
  AwaitedReservation& awaited = awaited_reservations_.at(request);
  awaited.is_asking = true;
  awaited.is_offered = false;
  ++accepting_;
  const auto answer = [this, request](std::optional<bool> accepted) {
    --accepting_;
    if (!accepted.has_value()) return answer_waiters(request, {});
    if (*accepted) return answer_waiters(request, {.reservation = make_reservation(request, true)});
    awaited_reservations_.at(request).is_asking = false;
  };
  ask<bool>([this, request, holder = awaited.wait.holder()] { return store_.accept_offer(request, holder); },
            answer);
}

void Cluster::answer_waiters(const Digest& request, const Turn& turn) {
  const auto awaited = awaited_reservations_.extract(request);
  for (const auto& done : awaited.mapped().waiters) done(turn);
}

std::shared_ptr<Reservation> Cluster::make_reservation(const Digest& request, bool was_taken_over) {
  std::shared_ptr<Reservation> reservation(new Reservation{request, {}}, [this](Reservation* ended) {
    end_reservation(ended->request);
    delete ended;
  });
  reservations_[request] = {reservation, was_taken_over};
  return reservation;
}

void Cluster::end_reservation(const Digest& request) {
  OwnReservation own = std::move(reservations_.extract(request).mapped());
  set_offered(request, own, false);
  writer_.post([this, request, was_offered = own.offer != OwnReservation::Offer::never_made] {
    if (is_up_) note_result(store_.drop_reservation(request, was_offered));
  });
}

void Cluster::set_offered(const Digest& request, OwnReservation& own, bool is_offered) {
  if (is_offered == (own.offer == OwnReservation::Offer::open)) return;
  own.offer = is_offered ? OwnReservation::Offer::open : OwnReservation::Offer::withdrawn;
  upkeep_.post([this, request, is_offered] {
    if (is_up_) note_result(is_offered ? store_.offer_reservation(request) : store_.withdraw_offer(request));
  });
}

void Cluster::publish(std::shared_ptr<const Entry> entry, uid_t owner) {
  const uint64_t size = entry->output->size();
  if (is_read_only_) return;
  if (!is_up_ || unpublished_bytes_ > max_unpublished_bytes) {
    ++skipped_;
    return;
  }
  unpublished_bytes_ += size;
  writer_.post([this, entry = std::move(entry), owner, size] {
    const bool published = is_up_ && note_result(store_.put(*entry, owner));
    unpublished_bytes_ -= size;
    const Lock lock(figures_mutex_);
    if (published) {
      ++figures_.published;
      figures_.refusal.clear();
    }
  });
}

void Cluster::remove(const Digest& key) {
  if (is_read_only_) return;
  writer_.post([this, key] {
    if (is_up_) note_result(store_.remove(key));
  });
}

void Cluster::tick() {
  const TimePoint now = clock_.now();
  // The keys are copied, as accepting an offer can end a wait and start others.
  std::vector<Digest> offered;
  for (const auto& [request, awaited] : awaited_reservations_) {
    if (awaited.is_asking) continue;
    if (now >= awaited.wait.next_look()) {
      check_reservation(request);
    } else if (awaited.is_offered) {
      offered.push_back(request);
    }
  }
  for (const Digest& request : offered) {
    if (!has_spare_worker()) break;
    accept_offer(request);
  }
  // Every job is queued for a moment, which is worth an offer only if it has to wait for another to end.
  const bool makes_offers = is_up_ && jobs_.backlogged();
  for (auto& [request, own] : reservations_)
    set_offered(request, own, makes_offers && own.reservation.lock()->stage() == Stage::queued);
  if (now >= next_upkeep_) start_upkeep(now);
}

void Cluster::start_upkeep(TimePoint now) {
  const bool was_in_upkeep = in_upkeep_.exchange(true);
  if (was_in_upkeep) return;
  next_upkeep_ = now + upkeep_period;
  std::vector<std::pair<Digest, bool>> held;
  for (const auto& [request, own] : reservations_) {
    if (own.reservation.lock()->has_live_holder(now, settings_.stall_timeout))
      held.emplace_back(request, own.offer != OwnReservation::Offer::never_made);
  }
  upkeep_.post([this, held = std::move(held)] {
    if (!is_up_ && clock_.now() >= next_probe_.load()) probe();
    for (const auto& [request, was_offered] : held) {
      if (is_up_) note_result(store_.renew_reservation(request, was_offered));
    }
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
