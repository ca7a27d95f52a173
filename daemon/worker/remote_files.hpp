#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "common/base/mutex.hpp"
#include "common/files/absent_directories.hpp"
#include "common/tools/compiler.hpp"

namespace kcache::core {

// The file system as a worker's compiler sees it. It asks the daemon for each path once, so a compile sees
// one version of each file. The hooks call it from any of the compiler's threads.
class RemoteFiles {
 public:
  RemoteFiles(const WorkerInput& input, WorkerTask& task);

  // These two behave like stat() and fopen(path, "r").
  int status(const char* path, struct stat& into);
  FILE* open(const char* path);

  const std::string& working_directory() const { return invocation_.working_directory; }

  // Returns the frames that have yet to be sent.
  std::string take_unsent();
  // A snapshot calls this. Its next caller has vouched only for the paths that were probed, so it erases all
  // else that it was told.
  void forget_offers();

  // Call this when the compile is over. Returns the frames that have yet to be sent.
  std::string finish();

 private:
  const ServedFile& fetch(const std::string& path) KCACHE_REQUIRES(mutex_);
  bool answer_locally(const std::string& path, struct stat& into) KCACHE_REQUIRES(mutex_);
  bool is_program(const std::string& name) const;
  const ServedFile& pass(const std::string& path, ServedFile&& file) KCACHE_REQUIRES(mutex_);
  const ServedFile& ask_daemon(const std::string& path) KCACHE_REQUIRES(mutex_);

  const Invocation& invocation_;
  const WorkerTask& task_;
  const PiecewiseInput* const pieces_;
  std::string program_directory_;
  std::unordered_set<std::string> header_names_;

  Mutex mutex_;
  // The compiler has probed the first, and the daemon has offered the second.
  std::unordered_map<std::string, ServedFile> files_ KCACHE_GUARDED_BY(mutex_);
  std::unordered_map<std::string, ServedFile> offers_ KCACHE_GUARDED_BY(mutex_);
  AbsentDirectories absent_directories_ KCACHE_GUARDED_BY(mutex_);
  // These names of in-memory headers were reported absent without asking the daemon. finish() checks whether
  // that mattered.
  std::vector<std::string> assumed_absent_ KCACHE_GUARDED_BY(mutex_);
  bool found_a_file_ KCACHE_GUARDED_BY(mutex_) = false;
  std::string unsent_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
