#pragma once

#include <future>
#include <map>
#include <set>
#include <unordered_map>

#include "client/process/call_watcher.hpp"
#include "common/files/probe.hpp"
#include "common/os/descriptor.hpp"
#include "common/request/build_request.hpp"

namespace kcache::core {

// Says how the stages of a run have used one path.
struct PathUse {
  // This is what was there just before the first call. Only an unsettled file has a digest.
  Observation first;
  // A program or a library is large, so it is hashed while the compiler runs.
  std::shared_future<Observation> hashed = {};
  bool is_started = false;
  bool is_written = false;
  bool is_listed = false;
  bool is_only_linked = true;
  bool is_resolved = false;
  // Line information has the modification times of sources.
  bool time_is_recorded = false;
  bool has_changed = false;
};

// Collects what one run of a compiler looks at. The run owns it. The thread that watches the run fills it,
// and the main thread reads it after that thread has ended.
class RunRecord {
 public:
  // The paths in `temporary_folder` are left out.
  RunRecord(std::string temporary_folder, std::vector<KnownFile> known_files)
      : temporary_folder_(std::move(temporary_folder)), known_files_(std::move(known_files)) {}

  void note(const SeenCall& call);
  // Only the first reason is kept.
  void refuse(std::string reason);

  // An error says why the record is not all that the output depends on.
  Result<> check_complete() const;
  const std::map<std::string, PathUse>& paths() const { return paths_; }
  const std::set<std::string>& variables() const { return variables_; }
  // These are the preprocessed sources and the PTX that the stages have passed on, by their former paths.
  const std::map<std::string, Descriptor>& intermediate_files() const { return intermediate_files_; }
  // Returns the digest of a settled file that the daemon has known before the run, or null.
  const Digest* known_digest(const FileSignature& signature) const;
  // Returns whether a stage was told to write other names for its folders, as by -ffile-prefix-map.
  bool renames_folders() const { return renames_folders_; }
  // Returns whether a stage has asked what this machine's processor can do, as for -march=native.
  bool is_for_this_processor() const { return is_for_this_processor_; }
  bool uses_precompiled_header() const;
  bool has_run_ccache() const { return has_run_ccache_; }
  // Returns whether a call may have failed only because it was watched.
  bool was_interrupted() const { return was_interrupted_; }

 private:
  const std::string& program_of(pid_t thread);
  // Returns null for a path that does not matter.
  PathUse* look_at(const std::string& path);
  void start_hashing(const std::string& path, PathUse& use) const;
  void note_start(const SeenCall& call, PathUse& use);
  void note_arguments(pid_t thread, const std::string& program);
  void keep_open(const std::string& path);

  std::string temporary_folder_;
  std::vector<KnownFile> known_files_;
  std::map<std::string, PathUse> paths_;
  std::set<std::string> variables_;
  std::map<std::string, Descriptor> intermediate_files_;
  std::unordered_map<pid_t, std::string> programs_;
  // For each program, this counts the starts after which it has not loaded libkcache-stage.so.
  std::map<std::string, int> silent_starts_;
  bool renames_folders_ = false;
  bool is_for_this_processor_ = false;
  bool has_run_ccache_ = false;
  bool was_interrupted_ = false;
  std::string refusal_;
};

}  // namespace kcache::core
