#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/cache/adoptions.hpp"
#include "daemon/cache/caller.hpp"
#include "daemon/cache/flights.hpp"
#include "daemon/cache/survey.hpp"

namespace kcache::core {

// One request on its way to an answer:
//
//   resolve it -> try each probe list of earlier compiles -> wait for an equal compile
//     -> ask the cluster -> find a precompiled header -> compile
//
// Each step after the first miss ends by calling miss() again, which takes the next. lookup.cpp has the
// search, lookup_request.cpp the first step, lookup_flight.cpp the last, and lookup_cluster.cpp its own.
//
// It asks its caller one question at a time. The on_ calls bring the answers; their error means
// that the client has broken the protocol. It ends with Caller::finish() or cancel().
class Lookup final : public Passenger, public Donor, public std::enable_shared_from_this<Lookup> {
 public:
  Lookup(Flights& flights, StatMemo& memo, const Toolkits& toolkits, Adoptions& adoptions, Caller& caller,
         const Peer& peer, uint64_t id);

  // The first call starts the lookup. Later ones answer a ResendQuestion.
  Result<> on_request(Request request);
  Result<> on_report(std::vector<Observation> report);
  Result<> on_files(FileAnswers files);
  Result<> on_toolkit_piece(std::string piece);

  // The caller is not called again.
  void cancel();

  bool awaits_client() const { return awaited_ != Awaited::nothing; }
  bool awaits_request() const { return awaited_ == Awaited::request; }
  Stage stage() const;

  void fetch(std::string real_path, PathList real_guesses) override;
  void follow() override;
  void start_over(const Interruption* interruption) override;
  void fetch_piece(const ToolkitQuestion& question) override;
  void adopted(const Result<>& outcome) override;

 private:
  enum class Awaited { nothing, request, report, file, piece };
  using Continuation = void (Lookup::*)(const std::vector<Observation>&);

  void resolve(Request request);
  Result<> try_resolve(Request request);
  Result<> offer_toolkit(const Digest& key, Request request);

  void set_order(Order order);
  void show_file_name();
  void search();
  void search_next_key();
  void get_lists();
  const Order& searched() const { return searched_ == 0 ? order_ : (*other_orders_)[searched_ - 1]; }
  void try_next_list();
  void try_entry(const std::vector<Observation>& observations);
  void miss();
  void compare(const std::vector<Observation>& observations);
  void leave_flight();
  void take_off();
  void try_pch(const std::vector<Observation>& observations);

  void search_cluster();
  void try_cluster_entry(const Digest& key);
  void after_cluster_search();
  void drop_lease();

  void survey(const PathList& paths, Continuation then);
  bool may_be_shown(const PathList& paths) const;
  Fetched digest_of(std::string_view path, FileAnswer file);
  Result<bool> accept(Awaited answer);
  void ask(Awaited answer, Question question);
  void answer(const Order& order, const Digest& key, std::shared_ptr<const CompileOutput> output,
              Served served);
  void finish(const Result<Answer>& result);

  Flights& flights_;
  StatMemo& memo_;
  const Toolkits& toolkits_;
  Adoptions& adoptions_;
  const Settings& settings_;
  // Null once it has ended.
  Caller* caller_;
  const Peer peer_;
  const uint64_t id_;

  Awaited awaited_ = Awaited::request;
  ResendQuestion resend_;
  // The flight ended while a question was out. Its answer only restarts the search.
  bool question_is_stale_ = false;
  Survey survey_;
  Continuation after_survey_ = nullptr;
  FetchQuestion fetch_;

  Order order_;
  // The same request under other rules, whose entries serve it as well. They are made when `order_` has
  // missed.
  std::optional<std::vector<Order>> other_orders_;
  // Which order's entries are being searched: zero for `order_`, and else counted from one.
  size_t searched_ = 0;
  // The program's symbols are named for its file, so that name is not hidden.
  bool shows_file_name_ = false;
  std::shared_ptr<Flights::Route> route_;
  uint64_t stores_seen_ = 0;
  int searches_ = 0;
  std::shared_ptr<const ProbeLists> lists_;
  size_t next_list_ = 0;
  bool lists_are_the_clusters_ = false;

  // While its toolkit is being adopted.
  std::optional<std::pair<Digest, Request>> offered_;
  bool has_offered_ = false;

  bool is_done_with_cluster_ = false;
  int cluster_waits_ = 0;
  std::shared_ptr<Cluster::Lease> lease_;

  // Those that are yet to be tried, last first. Nothing before the first look.
  std::optional<std::vector<std::shared_ptr<Pch>>> pchs_;
  Flight::Outfit outfit_;
  bool avoids_pch_ = false;

  const Flight::Clock::time_point arrived_ = Flight::Clock::now();
  std::optional<Flight::Clock::time_point> boarded_;

  std::shared_ptr<Flight> flight_;
  bool leading_ = false;
  // A waiter's own outcomes for the flight's probes so far, and how far into the paths that is.
  std::optional<OutcomeLog> matched_;
  size_t shown_bytes_ = 0;
  std::vector<std::weak_ptr<Flight>> left_;
  int interruptions_ = 0;
};

}  // namespace kcache::core
