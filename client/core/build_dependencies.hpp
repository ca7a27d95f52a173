#pragma once

#include <map>
#include <set>

#include "common/request/build_request.hpp"

namespace kcache::core {

// Collects the paths that a build depends on, and makes sure that none changes while it runs. The build makes
// and owns it when it starts, and one thread uses it at a time.
class BuildDependencies {
 public:
  explicit BuildDependencies(uint64_t max_file_bytes);

  void add(const std::string& path);
  // Sets the supply's probes and observations. An error is a reason not to supply the result.
  Result<> fill_in(Supply& supply) const;

 private:
  bool was_absent_at_start(const std::string& path) const;

  uint64_t max_file_bytes_;
  uint64_t started_ns_;
  // This has the names that were in the folders where builds usually write, when this one began.
  std::map<std::string, std::set<std::string>> listings_;
  // This has what was at each path when it was added.
  std::map<std::string, Observation> seen_;
  // These had no file when they were added, but may have had one that the build has read.
  std::set<std::string> perhaps_removed_;
};

}  // namespace kcache::core
