#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/digest.hpp"
#include "common/invocation.hpp"
#include "common/probe.hpp"
#include "common/request.hpp"

// Every key is built here. A change to what one covers needs a new `key_version` in keys.cpp.
namespace kcache::core {

// A toolkit is the content of its libraries, in the order in which find_toolkit() lists them, and the
// names by which NVRTC asks for its builtins.
Digest toolkit_key(Tool tool, const std::vector<ToolkitFile>& libraries);

// Everything that the compiler is told. `driver` is canonical.
Digest request_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                   std::string_view driver);

Digest probe_list_key(const PathList& paths);

// All that a precompiled header of this start of the source depends on, apart from files.
Digest prefix_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                  std::string_view prefix);

// All that the compiler can learn from one probe.
struct Outcome {
  bool operator==(const Outcome&) const = default;

  // `regular` for every regular file.
  FileKind kind = FileKind::unknown;
  // For a regular file: the first probe that named this same file, as #pragma once goes by inode.
  uint32_t same_as = 0;
  Digest content;
  // Zero unless file times show in the code.
  int64_t mtime_seconds = 0;
};

// Turns one client's observations, in the compiler's order, into outcomes.
class OutcomeLog {
 public:
  explicit OutcomeLog(bool file_times) : file_times_(file_times) {}

  void reserve(size_t probes);

  // For a regular file, `seen.digest` must be set.
  const Outcome& add(const Observation& seen);

  const std::vector<Outcome>& outcomes() const { return outcomes_; }

 private:
  using Inode = std::pair<uint64_t, uint64_t>;
  struct InodeHash {
    size_t operator()(const Inode& inode) const { return inode.first * 0x9e3779b97f4a7c15 + inode.second; }
  };

  bool file_times_;
  std::vector<Outcome> outcomes_;
  std::unordered_map<Inode, uint32_t, InodeHash> first_probe_;
};

// The key that users see: the request, and what its compile found at each path that it probed.
Digest result_key(const Digest& request, const Digest& probe_list, std::span<const Outcome> outcomes);

}  // namespace kcache::core
