#pragma once

#include "daemon/cache/cluster_turn.hpp"
#include "daemon/cache/refresh.hpp"
#include "daemon/compile/entry_writer.hpp"
#include "daemon/search/entry_search.hpp"

namespace kcache::core {

// The parts of the daemon that lookups of both kinds call. This and all of them outlive every lookup.
struct LookupServices {
  Tiers local_tiers() const { return Tiers(tiers).first(tiers.size() - cluster_tiers().size()); }
  Tiers cluster_tiers() const { return Tiers(tiers).last(cluster != nullptr ? 1 : 0); }

  const Settings& settings;
  const Clock& clock;
  Counters& counters;
  StatMemo& memo;
  LocalTier& store;
  // This is null if there is no cluster.
  SharedTier* cluster;
  EntryWriter& entries;
  RefreshedEntries& refreshed;
  // The store is the first, and the cluster is the last.
  std::vector<Tier*> tiers;
};

// Tells one request when to search the store: at first, and again if an entry has been stored under its key
// since, which the last search may have missed.
class StoreWatch {
 public:
  // Call this before the others, and whenever the request has been given a key.
  void watch(EntryWriter& entries, const Digest& request) {
    count_ = entries.store_count(request);
    count_seen_.reset();
  }

  bool has_new_entry() const { return *count_ != count_seen_; }
  // `kept_back` is the number of searches that the request wants to have left for later.
  bool wants_search(int kept_back = 0) const {
    return !count_seen_ || (has_new_entry() && searches_ < max_searches - kept_back);
  }

  void note_search() {
    ++searches_;
    count_seen_ = *count_;
  }

 private:
  // Other clients, whose files differ, could keep storing entries under the same key for ever.
  static constexpr int max_searches = 8;

  std::shared_ptr<const uint64_t> count_;
  std::optional<uint64_t> count_seen_;
  int searches_ = 0;
};

// One request on its way to an answer. Lookup and BuildLookup are both state machines: next_step() gives the
// order of the steps, and advance() takes the next one. A step ends either by answering, or by calling
// advance() again.
//
// The Session owns it, and must hold it during each call. It ends with Caller::finish() or with cancel().
class OpenLookup : public std::enable_shared_from_this<OpenLookup> {
 public:
  virtual ~OpenLookup() = default;

  // The client's answers go here.
  ClientQuestions& questions() { return questions_; }

  // After this, the Caller is not called again.
  void cancel() {
    caller_ = nullptr;
    questions_.cancel();
    search_.reset();
    cluster_turn_.cancel();
    stop_work();
  }

  virtual Stage stage() const = 0;
  // These two are for other nodes: see ReservationHolder.
  virtual Stage stage_of_worker() const { return Stage::compiling; }
  virtual Duration time_held_up() const { return {}; }

  // This is if_alive() for a callback that is of no use once the lookup has ended.
  template <typename Callback>
  auto if_open(Callback callback) {
    return if_alive(weak_from_this(), [this, callback = std::move(callback)](auto&&... arguments) {
      if (!has_ended()) callback(std::forward<decltype(arguments)>(arguments)...);
    });
  }

 protected:
  OpenLookup(const LookupServices& services, Caller& caller, const Peer& peer, uint64_t id)
      : services_(services),
        user_(peer.uid),
        arrived_at_(services.clock.now()),
        questions_(services.settings, services.clock, services.memo, caller, peer, id),
        cluster_turn_(services.cluster, services.counters, *this),
        refresh_(services.refreshed, peer.uid, services.store, services.cluster),
        caller_(&caller),
        id_(id) {}

  virtual void advance() = 0;
  std::function<void()> then_advance() {
    return if_open([this] { advance(); });
  }

  void start_search(Tiers tiers, EntrySearch::Query query, EntrySearch::Done done) {
    search_ = std::make_shared<EntrySearch>(tiers, std::move(query), questions_, if_open(std::move(done)));
    search_->start();
  }

  bool has_ended() const { return caller_ == nullptr; }

  void finish(const Result<Answer>& result) {
    // The Caller lets go of the lookup during the call.
    const auto self = shared_from_this();
    Caller* caller = caller_;
    cancel();
    caller->finish(id_, result);
  }

  const LookupServices& services_;
  const uid_t user_;
  const TimePoint arrived_at_;
  ClientQuestions questions_;
  std::shared_ptr<EntrySearch> search_;
  StoreWatch store_watch_;
  ClusterTurn cluster_turn_;
  Refresh refresh_;
  // The first is what the client has shown of its files in all searches, and the second in the latest alone.
  Variant variant_;
  Variant last_search_;

 private:
  // Drops all else that the lookup waits for or holds. It may be called more than once.
  virtual void stop_work() = 0;

  // This is null once the lookup has ended.
  Caller* caller_;
  const uint64_t id_;
};

}  // namespace kcache::core
