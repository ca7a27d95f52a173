#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "common/request.hpp"
#include "common/toolkit_files.hpp"
#include "daemon/compiler/warm_parent.hpp"
#include "daemon/settings.hpp"

namespace kcache::core {

// A compiler that the daemon can run. Workers load only a private copy, kept under the toolkit's
// key, because the original can be overwritten after it was hashed. Thread-safe.
class Toolkit {
 public:
  // Hashes the libraries, copies them to a folder below `copies`, and starts a warm parent.
  static Result<std::shared_ptr<Toolkit>> open(const ToolkitFiles& files, const std::string& copies,
                                               const std::string& worker_executable,
                                               const Settings& settings);

  const Digest& key() const { return key_; }
  const CompilerInfo& compiler() const { return compiler_; }
  const std::string& directory() const { return original_.directory; }

  // Whether these are the very files that the daemon hashed, unchanged since. It spares every
  // client that uses them from hashing them too.
  bool was_made_from(const std::vector<ToolkitFile>& files) const;

  // Starts a new one if the last has died. Blocks.
  Result<std::shared_ptr<WarmParent>> parent();

 private:
  Result<> make_copy() const;
  std::vector<std::string> copied_libraries() const;

  ToolkitFiles original_;
  std::vector<Observation> seen_;
  Digest key_;
  CompilerInfo compiler_;
  std::string copy_;
  std::string worker_executable_;

  std::mutex mutex_;
  std::shared_ptr<WarmParent> parent_;
};

using Toolkits = std::vector<std::shared_ptr<Toolkit>>;

// Those that the settings name, or else the machine's. Removes the copies of all others.
Result<Toolkits> open_toolkits(const Settings& settings, const std::string& copies,
                               const std::string& worker_executable);

}  // namespace kcache::core
