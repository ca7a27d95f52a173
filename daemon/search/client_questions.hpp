#pragma once

#include <functional>
#include <vector>

#include "common/base/result.hpp"
#include "common/request/items.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/compile/file_source.hpp"
#include "daemon/search/stat_memo.hpp"

namespace kcache::core {

// Finds out what a client has at some paths, down to each file's digest. It asks for signatures first, and
// then for the digests that the stat memo cannot supply.
class ProbeRound {
 public:
  ProbeRound() = default;
  ProbeRound(PathList paths, bool trust_stat) : asked_(std::move(paths)), want_digests_(!trust_stat) {}

  ProbesQuestion question(uint64_t max_file_bytes) const { return {asked_, want_digests_, max_file_bytes}; }

  // Takes the client's answer to question(). Returns whether the round is complete. If it is not, question()
  // must be asked again.
  Result<bool> take(std::vector<Observation> report, const Peer& peer, StatMemo& memo) {
    const bool is_second = !missing_.empty();
    PathList unknown;
    size_t index = 0;
    for (const std::string_view path : asked_) {
      if (index == report.size()) return Error::invalid("a report leaves out some paths");
      Observation& seen = report[index];
      if (want_digests_ && seen.kind == FileKind::regular) {
        return Error::invalid("a report leaves out a digest that was asked for");
      }
      const bool is_complete = memo.complete(peer, path, seen);
      if (!is_complete) {
        unknown.add(path);
        missing_.push_back(index);
      }
      if (is_second) observations_[missing_[index]] = seen;
      ++index;
    }
    if (index != report.size()) return Error::invalid("a report has more paths than were asked for");
    if (!is_second) observations_ = std::move(report);
    asked_ = std::move(unknown);
    want_digests_ = true;
    return asked_.empty();
  }

  const std::vector<Observation>& observations() const { return observations_; }

 private:
  PathList asked_;
  bool want_digests_ = false;
  std::vector<Observation> observations_;
  // These are the indexes of the observations that the second question is about.
  std::vector<size_t> missing_;
};

// Asks the client of one request for what only it has, one question at a time, and checks the answers.
//
// An error from an on_ call means that the client has broken the protocol.
class ClientQuestions {
 public:
  using Observations = std::vector<Observation>;
  using OnFiles = std::function<void(std::optional<Fetched> wanted, std::vector<Fetched> guessed)>;

  ClientQuestions(const Settings& settings, const Clock& clock, StatMemo& memo, Caller& caller,
                  const Peer& peer, uint64_t id)
      : settings_(settings), clock_(clock), memo_(memo), caller_(caller), peer_(peer), id_(id) {}

  // These two ask for the request again, with more in it. It arrives through Lookup::on_request().
  void ask_for_contents();
  void ask_for_toolkit_digests();
  bool has_asked_for_toolkit_digests() const { return resend_.toolkit_digests; }

  // Finds out what the client has at these paths, down to each file's digest. They are as the compiler sees
  // them, and `map` has the client's folders. With no paths, nothing is asked.
  void observe(const PathMap& map, const PathList& paths, std::function<void(const Observations&)> then);
  void fetch(FileSource::Question question, OnFiles then);
  void fetch_toolkit_piece(const ToolkitQuestion& question, std::function<void(std::string)> then);

  // See Caller::hold().
  Result<> hold(Holding what, uint64_t bytes) { return caller_.hold(id_, what, bytes); }
  bool try_hold_lists(const void* lists, uint64_t bytes) { return caller_.try_hold_lists(id_, lists, bytes); }

  // Has the client build the result. Until it supplies that, open_since() is the time of its last sign of
  // life.
  void give_lease(const LeaseQuestion& question, std::function<void(Supply)> then);
  // This is the limit of the lease that is open.
  uint64_t max_supply_bytes() const { return max_supply_bytes_; }

  Result<> on_request(const Request& request);
  Result<> on_build_request() { return accept(Awaited::request); }
  Result<> on_report(Observations report);
  Result<> on_files(FileAnswers files);
  Result<> on_toolkit_piece(std::string piece);
  Result<> on_sign_of_life();
  Result<> on_supply(Supply supply);

  // The answer to the open question is no longer of use. When it comes, `then` is called instead.
  void discard_answer(std::function<void()> then) { instead_ = std::move(then); }
  // Drops every callback, and with them what they own.
  void cancel();

  bool is_open() const { return awaited_ != Awaited::nothing; }
  bool awaits_request() const { return awaited_ == Awaited::request; }
  bool awaits_supply() const { return awaited_ == Awaited::supply; }
  std::optional<TimePoint> open_since() const;

 private:
  enum class Awaited { nothing, request, report, files, toolkit_piece, supply };

  void ask(Awaited answer, Question question);
  Result<> accept(Awaited answer);
  bool is_discarded();
  Fetched with_digest(std::string_view path, FileAnswer file);

  const Settings& settings_;
  const Clock& clock_;
  StatMemo& memo_;
  Caller& caller_;
  const Peer peer_;
  const uint64_t id_;

  // A lookup starts by waiting for its request.
  Awaited awaited_ = Awaited::request;
  TimePoint asked_at_;
  ResendQuestion resend_;
  ProbeRound round_;
  FetchQuestion fetch_;
  std::function<void(const Observations&)> on_observed_;
  OnFiles on_files_;
  std::function<void(std::string)> on_piece_;
  std::function<void(Supply)> on_supply_;
  uint64_t max_supply_bytes_ = 0;
  std::function<void()> instead_;
};

}  // namespace kcache::core
