#pragma once

#include "daemon/compiler/toolkit.hpp"

namespace kcache::core {

// The toolkits that the daemon has, and their copies on disk. Thread-safe; all but list() block.
class Toolkits {
 public:
  using List = std::vector<std::shared_ptr<Toolkit>>;

  // Takes up those that were added or adopted before.
  Toolkits(std::string folder, std::string worker_executable);

  // Configured ones first.
  std::shared_ptr<const List> list() const;

  // Makes the configured toolkits those that the settings name, or else the machine's, as their
  // files are now. It is cheap when nothing has changed. After an error, nothing has.
  Result<> configure(const Settings& settings);

  // A new, empty folder for a toolkit that is arriving.
  Result<std::string> make_draft() const;
  // Takes over a draft whose files have been checked against `key`. Adopted toolkits make room for it.
  Result<> admit(const Digest& key, const ToolkitInfo& info, const std::string& draft,
                 const Settings& settings);
  // An administrator vouches for an adopted toolkit.
  Result<> promote(const Digest& key);

  Result<> remove(const Digest& key);

  // Stops the parents of toolkits that have long been unused, and drops broken ones.
  void maintain();

 private:
  Result<std::shared_ptr<Toolkit>> open_configured(const ToolkitFiles& files, const Settings& settings,
                                                   const CompilerInfo& beside) const;
  Result<> keep(const Digest& key, const ToolkitInfo& info);
  std::string copy_of(const Digest& key) const { return folder_ + "/" + key.hex(); }
  void publish();

  const std::string folder_;
  const std::string worker_executable_;

  std::mutex change_mutex_;
  List configured_;
  List kept_;

  mutable std::mutex list_mutex_;
  std::shared_ptr<const List> list_;
};

}  // namespace kcache::core
