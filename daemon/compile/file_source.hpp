#pragma once

#include <map>

#include "daemon/compile/prefetcher.hpp"
#include "daemon/compile/resolved_request.hpp"
#include "daemon/compile/snapshots.hpp"
#include "daemon/compile/timeline.hpp"

namespace kcache::core {

// Gets one compile's files from the leader's client, and keeps the list of what the compiler has probed. It
// calls nobody: its Compilation, which owns it, tells it what has arrived and asks it what to send next.
//
// Paths are as the compiler sees them, except in a Question.
class FileSource {
 public:
  // What to ask the leader's client for, by the client's own paths. `path` may be empty.
  struct Question {
    std::string path;
    PathList guesses;
  };

  // This has the files for the worker, with the wanted one last, or else why the leader is refused.
  using Delivery = Result<std::vector<ServedFile>>;

  FileSource(const ResolvedRequest& resolved, const Settings& settings, const Clock& clock);

  // Call this before the compile starts. The snapshot's probes become the first of this compile, and `files`
  // is what the leader has at each.
  void start_from(const Snapshot& snapshot, const std::vector<Observation>& files);
  // Copies the probes so far into a new snapshot.
  void describe(Snapshot& snapshot) const;

  // These two take the worker's messages: the paths that it has answered itself, and the one that it now
  // waits for.
  Result<> note_passed(const PathList& paths);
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

  // Returns about how much memory it holds for the probes.
  uint64_t held_bytes() const { return held_bytes_; }
  bool has_too_many_files() const { return regular_files_ > settings_.max_files; }
  const PathList& probes() const { return probes_; }
  const std::vector<ProbeOutcome>& outcomes() const { return outcomes_.outcomes(); }
  // This has the fetches, if the request is traced.
  const Timeline& timeline() const { return timeline_; }

 private:
  // A file that the worker has been sent, and that the compiler has not probed yet.
  struct Offer {
    Observation seen;
    uint64_t bytes = 0;
  };

  Delivery deliver(const std::string& path, std::optional<Fetched> arrived);
  ServedFile offer(const std::string& path, Fetched fetched);
  Result<> add_probe(std::string_view path, const Offer& offer, TimePoint wanted_since);
  uint64_t identity_of(const Observation& seen);
  std::string absent_directory(const std::string& path, const FileAnswer& file) const;

  const ResolvedRequest& resolved_;
  const Settings& settings_;
  const Clock& clock_;

  PathList probes_;
  ProbeOutcomes outcomes_;
  uint32_t regular_files_ = 0;
  uint64_t held_bytes_ = 0;
  // The first has the identity of the file at each probe, and the second that of each device and inode.
  std::vector<uint64_t> identities_;
  std::map<std::pair<uint64_t, uint64_t>, uint64_t> identity_of_inode_;
  uint64_t last_identity_ = 0;
  // This covers the files that were offered too.
  bool may_test_for_files_ = false;
  std::unordered_map<std::string, Offer> offers_;
  AbsentDirectories absent_directories_;

  Prefetcher prefetcher_;
  bool is_question_open_ = false;
  // This is the path that the worker is waiting for, and the client's answer once it has come.
  std::optional<std::string> wanted_;
  std::optional<Fetched> arrived_;
  TimePoint wanted_since_;
  uint32_t waits_ = 0;
  Duration waited_{};
  Timeline timeline_;
};

}  // namespace kcache::core
