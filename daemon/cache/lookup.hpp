#pragma once

#include "daemon/cache/compile_attempts.hpp"
#include "daemon/cache/open_lookup.hpp"
#include "daemon/cache/waiter.hpp"
#include "daemon/compile/compilation_table.hpp"
#include "daemon/search/toolkit_resolver.hpp"

namespace kcache::core {

// One request for a compile or a link, on its way to an answer.
class Lookup final : public OpenLookup, public Participant {
 public:
  // The further parts of the daemon that it calls.
  struct Parts {
    const Toolkits& toolkits;
    ToolkitUploads& uploads;
    CompilationTable& compilations;
    Snapshots& snapshots;
  };

  Lookup(const LookupServices& services, const Parts& parts, Caller& caller, const Peer& peer, uint64_t id);

  // The first call starts the lookup, and later ones answer a ResendQuestion. An error means that the client
  // has broken the protocol.
  Result<> on_request(Request request);

  Stage stage() const override;
  Stage stage_of_worker() const override { return stage(); }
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
  void advance() override;
  std::shared_ptr<Participant> as_participant() { return {shared_from_this(), this}; }

  void resolve();
  void on_toolkit(const Result<std::shared_ptr<Toolkit>>& toolkit, Request request);
  void set_resolved(ResolvedRequest resolved);
  void show_file_name();
  void search_store();
  void search_cluster();
  void race_cluster(std::vector<Digest> unsearched);
  void search(Tiers tiers, const ResolvedRequest& form, std::function<void()> on_miss);
  void on_hit(const ResolvedRequest& form, const EntrySearch::Hit& hit);
  void get_compiler();
  std::shared_ptr<Compilation> find_compilation() const;
  void join();
  void check_refusal();
  void compile();
  void take_outcome();
  void leave_compilation();

  Result<Answer> make_answer(const ResolvedRequest& resolved, const Product& product, Served served);
  void stop_work() override;

  CompilationTable& compilations_;
  const std::shared_ptr<ToolkitResolver> resolver_;
  CompileAttempts attempts_;

  // A request waits here from its arrival until it is resolved.
  std::optional<Request> unresolved_;
  ResolvedRequest resolved_;

  // A search that has missed goes on under these keys, the first of which is being searched.
  std::vector<ResolvedRequest> alternatives_;

  // The lookup leads this compilation, unless there is a waiter.
  std::shared_ptr<Compilation> compilation_;
  std::optional<Waiter> waiter_;
  TimePoint joined_at_;
  // The lookup has left these because its files differ.
  CompilationTable::WeakList left_;
  bool has_checked_refusal_ = false;
  int slow_leaders_ = 0;
};

}  // namespace kcache::core
