#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/digest.hpp"
#include "common/binary/architecture.hpp"
#include "common/files/probe.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/tool.hpp"
#include "daemon/toolkits/forker.hpp"

namespace kcache::core {

// Controls one kcache-worker process, the parent, which has a toolkit loaded and forks workers. The workers
// die with the parent. The parent may run a user's library, so its answers are not trusted.
//
// Its Toolkit owns it, and shares it with the jobs that are running. It is thread-safe, and the threads of
// the WorkerPool make most calls. A call may block, for a bounded time.
class WarmParent {
 public:
  // The parent checks `libraries` against `key` before it loads them. Without a key, the caller must know
  // that they are right before it uses the parent.
  static Result<std::shared_ptr<WarmParent>> start(const std::string& executable, const Tool& tool,
                                                   bool is_trusted, const std::optional<Digest>& key,
                                                   const std::vector<std::string>& libraries);

  WarmParent(pid_t pid, Descriptor socket) : forker_(pid, pid, std::move(socket)) {}
  ~WarmParent();

  const CompilerInfo& compiler() const { return compiler_; }
  Forker& forker() { return forker_; }
  // Returns whether the libraries that the parent has mapped are unmodified since it checked them.
  bool is_intact() const;
  // Call this if the libraries' folder is renamed, before the parent is shared with other threads.
  void note_new_folder(const std::string& folder);

 private:
  Forker forker_;
  CompilerInfo compiler_;
  std::vector<std::pair<std::string, FileSignature>> libraries_;
};

}  // namespace kcache::core
