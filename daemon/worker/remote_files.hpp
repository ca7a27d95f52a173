#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "daemon/worker/messages.hpp"

namespace kcache::core {

// The file system as a worker's compiler sees it. Each path is asked of the daemon once, so a
// compile sees one version of each file. Safe to call from the compiler's threads.
class RemoteFiles {
 public:
  explicit RemoteFiles(const WorkerInput& input);

  // As stat() and fopen(path, "r").
  int status(const char* path, struct stat& into);
  FILE* open(const char* path);

  const std::string& working_directory() const { return invocation_.working_directory; }

  // Call when the compile is over. Returns the frames that have yet to be sent.
  std::string finish();

 private:
  const ServedFile& fetch(const std::string& path);
  bool answer_alone(const std::string& path, struct stat& into);

  const Invocation& invocation_;
  std::string program_directory_;
  std::unordered_set<std::string> header_names_;

  std::mutex mutex_;
  std::unordered_map<std::string, ServedFile> files_;

  std::vector<std::string> absent_directories_;
  // Names of in-memory headers that were called absent without asking. Sorted out in finish().
  std::vector<std::string> assumed_absent_;
  bool found_a_file_ = false;
  std::string unsent_;
};

}  // namespace kcache::core
