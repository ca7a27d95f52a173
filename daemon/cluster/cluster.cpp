#include "daemon/cluster/cluster.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>

#include "common/descriptor.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t most_unpublished_bytes = 256 * mebibyte;
constexpr auto longest_pause = 30s;

// Adds the callback, and returns whether it is the first for its key.
template <typename Map, typename Done>
bool is_first(Map& awaited, const Digest& key, Done done) {
  return awaited[key].emplace_back(std::move(done)), awaited[key].size() == 1;
}

template <typename Map, typename Value>
void call_all(Map& awaited, const Digest& key, const Value& value) {
  const auto waiting = awaited.extract(key);
  for (const auto& done : waiting.mapped()) done(value);
}

}  // namespace

Result<std::unique_ptr<SharedStore>> Cluster::open_store(const Settings& settings) {
  if (settings.cluster.empty()) return std::unique_ptr<SharedStore>();
  auto address = RedisAddress::parse(settings.cluster);
  auto vault = address ? Vault::open(settings.cluster_key) : address.error();
  if (!vault) return vault.error();
  if (!address->user.empty() && settings.cluster_password.empty())
    return Error{ErrorCode::invalid_argument,
                 "cluster has a user in it, and so needs the file cluster-password"};
  if (!settings.cluster_password.empty()) {
    const auto text = read_file(settings.cluster_password);
    if (!text) return text.error();
    address->password = text->substr(0, text->find_last_not_of("\r\n") + 1);
    if (address->password.starts_with("\xef\xbb\xbf")) address->password.erase(0, 3);
    if (address->password.empty())
      return Error{ErrorCode::invalid_argument,
                   "the password file " + settings.cluster_password + " is empty"};
  }
  return std::make_unique<SharedStore>(std::move(*address), std::move(*vault), settings.cluster_timeout);
}

Cluster::Cluster(const Settings& settings, SharedStore& store, Executor& loop)
    : settings_(settings),
      timeout_(settings.cluster_timeout),
      is_read_only_(settings.cluster_read_only),
      store_(store),
      loop_(loop) {
  // A freshly started node's first requests are the ones that gain most.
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
  const std::lock_guard lock(figures_mutex_);
  const std::string trouble = probed ? "" : probed.error().message;
  if (probed) {
    spdlog::info("the cluster answers");
    up_since_ = Clock::now();
  } else if (trouble != figures_.trouble) {
    spdlog::warn("going on without the cluster: {}", printable(trouble));
  }
  figures_.trouble = trouble;
  is_up_ = static_cast<bool>(probed);
}

template <typename T>
bool Cluster::note(const Result<T>& result) {
  if (result) return true;
  const std::lock_guard lock(figures_mutex_);
  ++figures_.errors;
  if (result.error().code == ErrorCode::unreachable && is_up_.exchange(false)) {
    figures_.trouble = result.error().message;
    pause_ = Clock::now() - up_since_ < longest_pause
                 ? std::clamp<Clock::duration>(2 * pause_, 500ms, longest_pause)
                 : Clock::duration();
    next_probe_ = Clock::now() + pause_;
    spdlog::warn("going on without the cluster: {}", printable(figures_.trouble));
  } else if (result.error().code == ErrorCode::io &&
             std::exchange(figures_.refusal, result.error().message).empty()) {
    spdlog::warn("the cluster refuses a command: {}", printable(result.error().message));
  }
  return false;
}

// `done` gets nothing if the call failed, or if it has already queued for as long as it may take.
template <typename T, typename Work, typename Done>
void Cluster::ask(Work work, Done done) {
  readers_.post([this, work, done, asked = Clock::now()] {
    std::optional<T> value;
    if (is_up_ && Clock::now() - asked < timeout_) {
      if (Result<T> result = work(); note(result)) value = std::move(*result);
    }
    loop_.post([done, value = std::move(value)]() mutable { done(std::move(value)); });
  });
}

void Cluster::get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) {
  if (!is_first(awaited_lists_, request, std::move(done))) return;
  ask<ProbeLists>([this, request] { return store_.get_lists(request); },
                  [this, request](std::optional<ProbeLists> lists) {
                    call_all(awaited_lists_, request,
                             std::make_shared<const ProbeLists>(std::move(lists).value_or(ProbeLists())));
                  });
}

void Cluster::get_entry(const Digest& key, std::function<void(std::shared_ptr<const Entry>)> done) {
  if (!is_first(awaited_entries_, key, std::move(done))) return;
  ask<std::optional<Entry>>(
      [this, key] { return store_.get_entry(key); },
      [this, key](std::optional<std::optional<Entry>> entry) {
        call_all(awaited_entries_, key,
                 entry && *entry ? std::make_shared<const Entry>(std::move(**entry)) : nullptr);
      });
}

void Cluster::take_turn(const Digest& request, std::function<void(Turn)> done) {
  if (const auto held = leases_.find(request); held != leases_.end())
    return done({held->second.lock(), false});
  Contest& contest = contests_[request];
  contest.waiters.push_back(std::move(done));
  if (contest.waiters.size() > 1) return;
  if (is_read_only_) return look_at(request);
  ask<bool>(
      [this, request] { return store_.take_lease(request); },
      [this, request](std::optional<bool> taken) {
        taken == false ? look_at(request) : settle(request, {taken ? make_lease(request) : nullptr, false});
      });
}

// A lease counts only while it is genuine and keeps changing, so Redis cannot make a request wait for nobody.
void Cluster::look_at(const Digest& request) {
  contests_[request].next_look = Clock::time_point::max();
  ask<SharedStore::LeaseState>(
      [this, request] { return store_.read_lease(request); },
      [this, request](std::optional<SharedStore::LeaseState> state) {
        Contest& contest = contests_[request];
        const auto now = Clock::now();
        if (!state) return settle(request, {});
        const bool is_new = contest.seen.holder.empty();
        if (state->holder.empty() || (!is_new && state->holder != contest.seen.holder))
          return settle(request, {nullptr, !is_new || !is_read_only_});
        if (state->stamp != contest.seen.stamp) contest.changed = now;
        if (now - contest.changed > SharedStore::lease_life + 1s ||
            now - contest.since > settings_.compile_timeout)
          return settle(request, {});
        contest.seen = std::move(*state);
        // Thousands of nodes may be waiting for one long compile.
        contest.next_look = now + std::min<Clock::duration>((now - contest.since) / 10, 1s);
      });
}

void Cluster::settle(const Digest& request, const Turn& turn) {
  const auto contest = contests_.extract(request);
  for (const auto& done : contest.mapped().waiters) done(turn);
}

std::shared_ptr<Cluster::Lease> Cluster::make_lease(const Digest& request) {
  std::shared_ptr<Lease> lease(new Lease{request, {}}, [this](Lease* ended) {
    leases_.erase(ended->request);
    writer_.post([this, request = ended->request] {
      if (is_up_) note(store_.drop_lease(request));
    });
    delete ended;
  });
  leases_[request] = lease;
  return lease;
}

void Cluster::publish(std::shared_ptr<const Entry> entry, uid_t owner) {
  const uint64_t size = entry->output->size();
  if (is_read_only_ || !is_up_ || unpublished_bytes_ > most_unpublished_bytes) return;
  unpublished_bytes_ += size;
  writer_.post([this, entry = std::move(entry), owner, size] {
    const bool published = is_up_ && note(store_.put(*entry, owner));
    unpublished_bytes_ -= size;
    const std::lock_guard lock(figures_mutex_);
    figures_.published += published ? 1 : 0;
    if (published) figures_.refusal.clear();
  });
}

void Cluster::tick(Clock::time_point now) {
  for (const auto& [request, contest] : contests_) {
    if (now >= contest.next_look) look_at(request);
  }
  if (now < next_upkeep_ || in_upkeep_.exchange(true)) return;
  next_upkeep_ = now + 800ms;
  std::vector<Digest> held;
  for (const auto& [request, lease] : leases_) {
    const auto& questions = lease.lock()->questions;
    const auto stalled = std::count_if(questions.begin(), questions.end(), [&](const auto& question) {
      return now - question.second > settings_.stall_timeout;
    });
    if (stalled < lease.use_count()) held.push_back(request);
  }
  upkeep_.post([this, held = std::move(held)] {
    if (!is_up_ && Clock::now() >= next_probe_.load()) probe();
    for (const Digest& request : held) {
      if (is_up_) note(store_.renew_lease(request));
    }
    in_upkeep_ = false;
  });
}

Cluster::Figures Cluster::figures() const {
  const std::lock_guard lock(figures_mutex_);
  Figures figures = figures_;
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
