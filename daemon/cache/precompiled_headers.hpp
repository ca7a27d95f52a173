#pragma once

#include <list>
#include <unordered_map>
#include <unordered_set>

#include "common/keys.hpp"
#include "daemon/cache/counters.hpp"
#include "daemon/cache/order.hpp"
#include "daemon/cache/prefetcher.hpp"
#include "daemon/compiler/worker_pool.hpp"
#include "daemon/task_threads.hpp"

namespace kcache::core {

// A precompiled header is keyed like a result: by its prefix key, and by what its compile found at
// each path that it probed.
struct Pch {
  Digest prefix;
  uid_t owner = 0;
  PathList probes;
  std::vector<Outcome> outcomes;
  std::shared_ptr<PchFile> file;
  uint64_t uses = 0;
  // Compiles that had to be done again without it.
  uint64_t wasted = 0;
};

// The files of one compile, kept so that a header can be built after the client has gone.
struct Recording {
  // False once it is too large to be of use.
  bool add(const std::string& path, const Fetched& fetched);

  Digest prefix;
  std::unordered_map<std::string, Fetched> files;
  std::vector<std::string> absent_directories;
  uint64_t bytes = 0;
};

// Builds precompiled headers in the background, and keeps them within their budget. For the event loop only.
class PrecompiledHeaders {
 public:
  PrecompiledHeaders(const Settings& settings, Executor& loop, WorkerPool& pool, Counters& counters)
      : settings_(settings), loop_(loop), pool_(pool), counters_(counters) {}

  // Nothing if this order cannot use one.
  std::optional<Digest> prefix_key_of(const Order& order) const;

  // Those that may suit the order, if its client has their files.
  std::vector<std::shared_ptr<Pch>> find(const Digest& prefix, const Order& order) const;
  void note_use(const std::shared_ptr<Pch>& pch);

  // For a compile that starts without one. If the prefix has repeated: record its files, and build().
  std::shared_ptr<Recording> note_compile(const Digest& prefix, const Order& order);
  void build(const Order& order, std::shared_ptr<Recording> recording);

  // Called with the prefix key of each new one.
  std::function<void(const Digest&)> on_built;

  // Drops those that are over the budget, or whose parent has gone.
  void maintain();

 private:
  class Builder;
  struct Prefix {
    Digest last_request;
    uint64_t kernels = 0;
    // Since one was last used. Each doubles the kernels that the next build takes.
    int builds = 0;
    std::weak_ptr<Recording> recording;
  };

  void keep(std::shared_ptr<Pch> pch);

  const Settings& settings_;
  Executor& loop_;
  WorkerPool& pool_;
  Counters& counters_;
  std::unordered_map<Digest, Prefix, DigestHash> prefixes_;
  std::vector<std::weak_ptr<Recording>> recordings_;
  // Most recently used first.
  std::list<std::shared_ptr<Pch>> kept_;
};

}  // namespace kcache::core
