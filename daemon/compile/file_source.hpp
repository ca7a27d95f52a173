#pragma once

#include <variant>

#include "daemon/compile/precompiled_headers.hpp"
#include "daemon/compile/timeline.hpp"

namespace kcache::core {

// Gets one compile's files from the leader's client, and keeps the list of what the compiler has probed. It
// calls nobody: its Compilation, which owns it, tells it what has arrived and asks it what to send next. It
// is used on the event loop only.
//
// Paths are as the compiler sees them, except in a Question.
class FileSource {
 public:
  // What to ask the leader's client for, by the client's own paths. `path` may be empty.
  struct Question {
    std::string path;
    PathList guesses;
  };

  // The file for the worker, or else why the leader is refused, or why the compile must be run again.
  using Delivery = std::variant<ServedFile, Error, Interruption>;

  FileSource(const ResolvedRequest& resolved, const Settings& settings, const Clock& clock);

  // Call at most one of these two, before the compile starts. With the first, the header's probes become the
  // first of this compile, and `files` is what the leader has at each. With the second, the files are kept
  // for building one.
  void start_from(const Pch& pch, const std::vector<Observation>& files);
  void record_into(std::shared_ptr<Recording> recording) { recording_ = std::move(recording); }
  // Returns null if there is no recording, or if it has grown too large.
  std::shared_ptr<Recording> take_recording() { return std::move(recording_); }

  // These two take the worker's messages: the paths that it has passed over, and the one that it now waits
  // for.
  Result<> note_absent(const PathList& absent);
  Result<> note_wanted(std::string path);

  // Returns nothing while the last question is unanswered, or if there is nothing to ask.
  std::optional<Question> next_question();
  void take_answer(std::optional<Fetched> wanted, std::vector<Fetched> guessed);
  // Returns nothing unless the worker is waiting and its file has arrived.
  std::optional<Delivery> next_delivery();

  // Returns since when the worker has been waiting, if it is.
  std::optional<TimePoint> waiting_since() const;
  // Returns how long the worker has waited in all.
  Duration time_waited() const;

  const PathList& probes() const { return probes_; }
  const std::vector<ProbeOutcome>& outcomes() const { return outcomes_.outcomes(); }
  // This has the fetches, if the request is traced.
  const Timeline& timeline() const { return timeline_; }

 private:
  // A probe that the precompiled header has made. The worker may come to it again.
  struct EarlierProbe {
    size_t index = 0;
    Observation seen;
  };

  Delivery deliver(const std::string& path, Fetched fetched);
  Result<> check_limits(const FileAnswer& file, const std::string& real_path) const;
  bool has_other_name_in_pch(const ProbeOutcome& outcome) const;
  std::string note_absent_directory(const std::string& path, const std::string& real_path,
                                    const FileAnswer& file);

  const ResolvedRequest& resolved_;
  const Settings& settings_;
  const Clock& clock_;

  PathList probes_;
  ProbeOutcomes outcomes_;
  uint32_t regular_files_ = 0;
  std::unordered_set<std::string> absent_directories_;
  // The views are into the Pch, which the Compilation keeps.
  std::unordered_map<std::string_view, EarlierProbe> pch_probes_;
  std::shared_ptr<Recording> recording_;

  Prefetcher prefetcher_;
  bool is_question_open_ = false;
  // This is the path that the worker is waiting for, and the client's answer once it has come.
  std::optional<std::string> wanted_;
  std::optional<Fetched> arrived_;
  TimePoint wanted_since_;
  Duration waited_{};
  Timeline timeline_;
};

}  // namespace kcache::core
