#pragma once

#include "daemon/cache/cluster_turn.hpp"
#include "daemon/cache/compile_attempts.hpp"
#include "daemon/cache/open_lookup.hpp"
#include "daemon/cache/refresh.hpp"
#include "daemon/cache/waiter.hpp"
#include "daemon/compile/compilation_table.hpp"
#include "daemon/search/entry_search.hpp"
#include "daemon/search/store_watch.hpp"
#include "daemon/search/toolkit_resolver.hpp"

namespace kcache::core {

// One request on its way to an answer. It is a state machine: next_step() gives the order of the steps, and
// advance() takes the next one. A step ends either by answering, or by calling advance() again.
//
// It ends with Caller::finish() or with cancel().
class Lookup final : public OpenLookup, public Participant, public std::enable_shared_from_this<Lookup> {
 public:
  // The parts of the daemon that a lookup calls. All of them outlive it.
  struct Services {
    const Settings& settings;
    const Clock& clock;
    Counters& counters;
    StatMemo& memo;
    const Toolkits& toolkits;
    ToolkitUploads& uploads;
    LocalTier& store;
    // This is null if there is no cluster.
    SharedTier* cluster;
    EntryWriter& entries;
    CompilationTable& compilations;
    Snapshots& snapshots;
    RefreshedEntries& refreshed;
  };

  Lookup(const Services& services, Caller& caller, const Peer& peer, uint64_t id);

  // The first call starts the lookup, and later ones answer a ResendQuestion. An error means that the client
  // has broken the protocol. The caller must hold the lookup during this call.
  Result<> on_request(Request request);

  ClientQuestions& questions() override { return questions_; }
  Stage stage() const override;
  Duration time_held_up() const override { return compilation_ ? compilation_->time_held_up() : Duration(); }

  void fetch(FileSource::Question question) override;
  void follow() override;
  void start_over(const Interruption* interruption) override;
  int slow_leaders() const override { return slow_leaders_; }

 private:
  enum class Step {
    resolve,
    search_store,
    get_compiler,
    join,
    search_cluster,
    ask_for_contents,
    show_file_name,
    check_refusal,
    find_snapshot,
    compile
  };

  Step next_step() const;
  void advance();
  std::function<void()> then_advance();

  void resolve();
  void on_toolkit(const Result<std::shared_ptr<Toolkit>>& toolkit, Request request);
  void set_resolved(ResolvedRequest resolved);
  void show_file_name();
  void search_store();
  void search_cluster();
  void race_cluster(std::vector<Digest> unsearched);
  void search(Tier& tier, const ResolvedRequest& form, std::function<void()> on_miss);
  void on_hit(const ResolvedRequest& form, const EntrySearch::Hit& hit);
  void get_compiler();
  std::shared_ptr<Compilation> find_compilation() const;
  void join();
  void check_refusal();
  void compile();
  void take_outcome();
  void leave_compilation();

  Result<Answer> make_answer(const ResolvedRequest& resolved, const Product& product, Served served);
  void finish(const Result<Answer>& result) { OpenLookup::finish(shared_from_this(), result); }
  void stop_work() override;

  const Services services_;
  const Peer peer_;
  const TimePoint arrived_at_;

  ClientQuestions questions_;
  const std::shared_ptr<ToolkitResolver> resolver_;
  std::shared_ptr<EntrySearch> search_;
  StoreWatch store_watch_;
  ClusterTurn cluster_turn_;
  CompileAttempts attempts_;
  Refresh refresh_;

  // A request waits here from its arrival until it is resolved.
  std::optional<Request> unresolved_;
  ResolvedRequest resolved_;

  // A search that has missed goes on under these keys, the first of which is being searched.
  std::vector<ResolvedRequest> alternatives_;
  // This is what the client has shown in the latest search under the request's own key.
  Variant last_search_;

  // The lookup leads this compilation, unless there is a waiter.
  std::shared_ptr<Compilation> compilation_;
  std::optional<Waiter> waiter_;
  TimePoint joined_at_;
  // The lookup has left these because its files differ.
  CompilationTable::WeakList left_;
  Variant variant_;
  bool has_checked_refusal_ = false;
  int slow_leaders_ = 0;
};

}  // namespace kcache::core
