#pragma once

#include <list>
#include <unordered_map>
#include <unordered_set>

#include "common/request/keys.hpp"
#include "daemon/base/counters.hpp"
#include "daemon/base/task_threads.hpp"
#include "daemon/compile/prefetcher.hpp"
#include "daemon/compile/resolved_request.hpp"
#include "daemon/pool/job_queue.hpp"

namespace kcache::core {

// A precompiled header is keyed like a result: by its prefix key, and by what its compile found at
// each path that it probed.
struct Pch {
  Digest prefix;
  uid_t owner = 0;
  PathList probes;
  std::vector<ProbeOutcome> outcomes;
  std::shared_ptr<PchFile> file;
  uint64_t uses = 0;
  // This counts the compiles that had to be repeated without it.
  uint64_t wasted = 0;
};

// The files of one compile, kept so that a header can be built after the client has gone. The compile's
// FileSource owns it and fills it on the event loop. build() then hands it to a job, which reads it on the
// job's thread.
struct Recording {
  // Returns false once the recording is too large to be of use.
  bool add(const std::string& path, const Fetched& fetched);

  Digest prefix;
  std::unordered_map<std::string, Fetched> files;
  std::vector<std::string> absent_directories;
  uint64_t bytes = 0;
};

// Builds precompiled headers in the background, and keeps them within their budget. The Cache owns it, and it
// is used on the event loop only.
class PrecompiledHeaders {
 public:
  PrecompiledHeaders(const Settings& settings, Executor& loop, JobQueue& pool, Counters& counters)
      : settings_(settings), loop_(loop), pool_(pool), counters_(counters) {}

  // Returns nothing if this request cannot use a precompiled header.
  std::optional<Digest> prefix_key_of(const ResolvedRequest& resolved) const;

  // Returns the headers that may suit the request. The caller must still check that its client has their
  // files.
  std::vector<std::shared_ptr<Pch>> find(const Digest& prefix, const ResolvedRequest& resolved) const;
  void note_use(const std::shared_ptr<Pch>& pch);

  // Call this for a compile that starts without a precompiled header. If the prefix has repeated often
  // enough, it returns a recording, which the caller fills with the compile's files and passes to build().
  // Otherwise it returns null.
  std::shared_ptr<Recording> note_compile(const Digest& prefix, const ResolvedRequest& resolved);
  void build(const ResolvedRequest& resolved, std::shared_ptr<Recording> recording);

  // This is called with the prefix key of each new header.
  std::function<void(const Digest&)> on_built;

  // Drops the headers that are over the budget, that waste too many compiles, or whose warm parent has gone.
  void maintain();

 private:
  class Builder;
  struct Prefix {
    Digest last_request;
    uint64_t kernels = 0;
    // This counts the builds since a header was last used. Each doubles the number of kernels that the next
    // build waits for.
    int builds = 0;
    std::weak_ptr<Recording> recording;
  };

  void keep(std::shared_ptr<Pch> pch);

  const Settings& settings_;
  Executor& loop_;
  JobQueue& pool_;
  Counters& counters_;
  std::unordered_map<Digest, Prefix, DigestHash> prefixes_;
  std::vector<std::weak_ptr<Recording>> recordings_;
  // The most recently used header comes first.
  std::list<std::shared_ptr<Pch>> kept_;
};

}  // namespace kcache::core
