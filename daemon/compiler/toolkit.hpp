#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>

#include "common/toolkit_files.hpp"
#include "daemon/compiler/warm_parent.hpp"
#include "daemon/settings.hpp"

namespace kcache::core {

// Configured toolkits are named in the settings, added ones by an administrator's command. Adopted
// ones came from any user: they are untrusted, and serve only requests that name them.
enum class Origin { configured, added, adopted };

// Kept beside a copy that is not configured, in the file INFO. Part of the store's format.
struct ToolkitInfo {
  Tool tool = Tool::nvrtc;
  Origin origin = Origin::configured;
  uid_t owner = 0;
  // It may be loaded also where the kernel cannot confine it.
  bool from_administrator = true;
  // Where it was taken from.
  std::string directory;
  // Of the files in the copy.
  std::vector<std::string> names;
  uint64_t size = 0;
  CompilerInfo compiler;
};

template <typename Archive>
void fields(Archive& archive, ToolkitInfo& info) {
  archive(info.tool, info.origin, info.owner, info.from_administrator, info.directory, info.names, info.size,
          info.compiler);
}

// As system_failure(), for writing a toolkit's copy. If there is no room, it names the setting to change.
Error store_failure(const std::string& what, int error_number);

// With the names that the files get in a copy. An error if they are not those of a toolkit, or too large.
Result<ToolkitInfo> describe_toolkit(Tool tool, const std::vector<ToolkitFile>& files,
                                     const Settings& settings);

// A compiler or a linker that the daemon can run. Workers load only a private copy, kept under the
// toolkit's key, because the original can be overwritten after it was hashed. Thread-safe.
class Toolkit {
 public:
  using Clock = std::chrono::steady_clock;

  // A configured toolkit has `originals`, from which its copy is made when it is needed.
  Toolkit(const Digest& key, ToolkitInfo info, std::vector<ToolkitFile> originals, std::string copy,
          std::string worker_executable);

  const Digest& key() const { return key_; }
  const ToolkitInfo& info() const { return info_; }
  const CompilerInfo& compiler() const { return info_.compiler; }
  const std::vector<ToolkitFile>& originals() const { return originals_; }

  // Whether these are the very files that the daemon hashed, unchanged since. It spares every
  // client that uses them from hashing them too.
  bool was_made_from(const std::vector<ToolkitFile>& files) const;

  // Starts one if none is running. Blocks.
  Result<std::shared_ptr<WarmParent>> parent();
  // Before it is shared: starts the parent, and takes its word on the version.
  Result<> learn_compiler();
  void stop_parent();

  void note_use(Clock::time_point now) { used_ = now; }
  Clock::time_point used() const { return used_; }
  // A worker was stopped at this system call. The first time for each call, that is logged.
  void note_denied_call(const std::string& name);
  std::set<std::string> denied_calls() const;

  // Its copy no longer loads, and there is nothing to make it from.
  bool is_broken() const { return is_broken_; }

 private:
  Result<> make_copy() const;
  std::vector<std::string> copied_libraries() const;

  const Digest key_;
  ToolkitInfo info_;
  const std::vector<ToolkitFile> originals_;
  const std::string copy_;
  const std::string worker_executable_;
  std::atomic<Clock::time_point> used_ = Clock::now();
  std::atomic<bool> is_broken_ = false;

  // Whether the signatures of the originals mean the same under any mount.
  const bool originals_need_no_mount_;

  mutable std::mutex denied_calls_mutex_;
  std::set<std::string> denied_calls_;

  std::mutex mutex_;
  std::shared_ptr<WarmParent> parent_;
};

}  // namespace kcache::core
