#pragma once

#include <atomic>
#include <memory>
#include <set>

#include "common/base/clock.hpp"
#include "common/tools/toolkit_files.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/toolkits/warm_parent.hpp"

namespace kcache::core {

// A configured toolkit is named in the settings, and an added one comes from an administrator's command. An
// adopted one comes from any user, so it is not trusted and serves only requests that name it. A bundled one
// is only described by a bundle. That is enough to find its entries, but it has no copy and cannot compile.
enum class Origin { configured, added, adopted, bundled };

// A toolkit gets snapshots only once it has passed its canary: see run_canary().
enum class CanaryState { untried, running, passed, failed };

// Describes a toolkit. Unless the toolkit is configured, this record is kept in the file INFO beside its
// copy, so it is part of the store's format.
struct ToolkitInfo {
  // This is the tool's ToolInfo::number.
  uint32_t tool_number = 0;
  Origin origin = Origin::configured;
  uid_t owner = 0;
  // An administrator's toolkit may be loaded even where the kernel cannot confine it.
  bool from_administrator = true;
  // This is the folder that the toolkit was taken from.
  std::string directory;
  // These are the names of the files in the copy.
  std::vector<std::string> names;
  uint64_t size = 0;
  CompilerInfo compiler;

  void fields(auto& archive) {
    archive(tool_number, origin, owner, from_administrator, directory, names, size, compiler);
  }
};

// Returns system_failure() for an error in writing a toolkit's copy. If there is no room, the message also
// names the setting to change.
Error store_failure(const std::string& what, int error_number);

// Returns an error if the folder has no room for a copy of that size, or if no library can be loaded from it.
// A copy that fails half-way would fill the disk for a moment, and other programs' writes would fail too.
Result<> check_place_for_copy(const std::string& folder, uint64_t bytes);

// Returns false, with errno set, if the file cannot be copied.
bool copy_content(const std::string& from, int to);

// Describes the toolkit, with the names that its files get in a copy. Returns an error if the files are not
// those of a toolkit, or are too large.
Result<ToolkitInfo> describe_toolkit(const Tool& tool, const std::vector<ToolkitFile>& files,
                                     const Settings& settings);

// Returns the paths of the toolkit's libraries in a copy.
std::vector<std::string> libraries_in(const std::string& copy, const ToolkitInfo& info);

// Returns the error for a toolkit whose parent has not started.
Error unusable_toolkit(const ToolkitInfo& info, const Error& cause);

// A compiler or a linker that the daemon can run. Workers load only a private copy, kept under the toolkit's
// key, because the original can be overwritten after it was hashed.
//
// Toolkits owns it, and shares it with the requests and jobs that use it. It is thread-safe, except for
// learn_compiler() and take_parent().
class Toolkit {
 public:
  // A configured toolkit has `originals`, from which its copy is made when it is needed.
  Toolkit(const Tool& tool, const Digest& key, ToolkitInfo info, std::vector<ToolkitFile> originals,
          std::string copy, std::string worker_executable);

  const Tool& tool() const { return tool_; }
  const Digest& key() const { return key_; }
  const ToolkitInfo& info() const { return info_; }
  const CompilerInfo& compiler() const { return info_.compiler; }
  const std::vector<ToolkitFile>& originals() const { return originals_; }

  // Returns whether these are the very files that the daemon hashed, unchanged since. If so, a client that
  // uses them need not hash them too.
  bool was_made_from(const std::vector<ToolkitFile>& files) const;

  // Returns the toolkit's warm parent, and starts one if none is running. It blocks, so the event loop must
  // not call it.
  Result<std::shared_ptr<WarmParent>> parent();
  // Starts the parent, and records the version that it reports. Call this before the toolkit is shared with
  // other threads.
  Result<> learn_compiler();
  // Does the same with a parent that has loaded the copy while that was still a draft.
  void take_parent(std::shared_ptr<WarmParent> started);
  void stop_parent();

  void note_use(TimePoint now) { used_ = now; }
  TimePoint used() const { return used_; }
  // Records that a worker was stopped at this system call. Each call is logged only the first time.
  void note_denied_call(const std::string& name);
  std::set<std::string> denied_calls() const;
  void set_canary(CanaryState state, std::string failure = {});
  CanaryState canary() const { return canary_; }
  std::string canary_failure() const;

  // Returns whether the copy no longer loads and there are no originals to make it from.
  bool is_broken() const { return is_broken_; }

 private:
  Result<> make_copy() const;

  const Tool& tool_;
  const Digest key_;
  ToolkitInfo info_;
  const std::vector<ToolkitFile> originals_;
  const std::string copy_;
  const std::string worker_executable_;
  std::atomic<TimePoint> used_ = std::chrono::steady_clock::now();
  std::atomic<bool> is_broken_ = false;
  std::atomic<CanaryState> canary_ = CanaryState::untried;

  // This is true if the signatures of the originals mean the same under any mount.
  const bool originals_need_no_mount_;

  mutable Mutex findings_mutex_;
  std::set<std::string> denied_calls_ KCACHE_GUARDED_BY(findings_mutex_);
  std::string canary_failure_ KCACHE_GUARDED_BY(findings_mutex_);
  Mutex mutex_;
  std::shared_ptr<WarmParent> parent_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
