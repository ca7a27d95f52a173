#pragma once

#include <atomic>

#include "daemon/store/bundle_index.hpp"
#include "daemon/toolkits/toolkit.hpp"

namespace kcache::core {

// Keeps the list of the daemon's toolkits, and their copies on disk.
//
// The Daemon owns it, and it is thread-safe. The calls that return a Result may block, and so may
// maintain(). The event loop calls only the others.
class Toolkits {
 public:
  using List = std::vector<std::shared_ptr<Toolkit>>;

  // Finds in `folder` the toolkits that were added or adopted earlier.
  Toolkits(ToolList tools, std::string folder, std::string worker_executable,
           const std::vector<BundleToolkit>& bundled = {});

  // Returns all toolkits, with the configured ones first.
  std::shared_ptr<const List> list() const;
  // Returns those that the bundles describe. They are not in list(), unless the daemon has them too.
  const List& bundled() const { return bundled_; }
  // Returns all toolkits whose entries can hit.
  List list_with_bundled() const;

  // Replaces the configured toolkits with those that the settings name, or with the machine's own if they
  // name none. It reads their files as they are now, and is cheap when nothing has changed. After an error,
  // the list is as it was.
  Result<> configure(const Settings& settings);
  // A daemon that serves from bundles may never compile, and copying the machine's toolkit would only delay
  // its start. So if clients may send theirs, configure() leaves it out until configure_for_miss() is called.
  bool may_wait_for_miss() const { return may_wait_for_miss_; }
  Result<> configure_for_miss(const Settings& settings);

  // Creates an empty folder for a toolkit of that size that is being uploaded, and returns its path.
  Result<std::string> make_draft(uint64_t bytes) const;
  // Takes over a draft whose files have been checked against `key`. Adopted toolkits are removed if that is
  // needed to make room for it.
  Result<> admit(const Tool& tool, const Digest& key, const ToolkitInfo& info, const std::string& draft,
                 const Settings& settings);
  // Turns an adopted toolkit into an added one, because an administrator trusts it.
  Result<> promote(const Digest& key);

  Result<> remove(const Digest& key);

  // Stops the parents of toolkits that have long been unused, and drops broken ones.
  void maintain();

 private:
  Result<> replace_configured(const Settings& settings, bool waits_for_miss) KCACHE_REQUIRES(change_mutex_);
  Result<std::shared_ptr<Toolkit>> open_configured(const ToolkitFiles& files, const Settings& settings,
                                                   const CompilerInfo& beside) const;
  // Adds a toolkit to `kept_`, and publishes the list. Its INFO file must have been written.
  void keep(const Tool& tool, const Digest& key, const ToolkitInfo& info) KCACHE_REQUIRES(change_mutex_);
  std::string copy_of(const Digest& key) const { return folder_ + "/" + key.hex(); }
  void publish() KCACHE_REQUIRES(change_mutex_);

  const ToolList tools_;
  const std::string folder_;
  const std::string worker_executable_;
  List bundled_;
  std::atomic<bool> may_wait_for_miss_ = true;

  Mutex change_mutex_;
  List configured_ KCACHE_GUARDED_BY(change_mutex_);
  // These are the ones that were added or adopted.
  List kept_ KCACHE_GUARDED_BY(change_mutex_);

  mutable Mutex list_mutex_;
  std::shared_ptr<const List> list_ KCACHE_GUARDED_BY(list_mutex_);
};

// Returns null if the list has no toolkit with this key.
std::shared_ptr<Toolkit> find_in(const Toolkits::List& list, const Digest& key);

}  // namespace kcache::core
