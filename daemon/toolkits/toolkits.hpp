#pragma once

#include <cstdint>
#include <set>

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
  // A job may never use a tool, and hashing and copying it would only delay the job. So with lazy-toolkits,
  // or with bundles, configure() leaves the machine's toolkits waiting, unless the store has their copies.
  bool has_waiting() const;
  // Returns whether a waiting toolkit may be the one that the request names, or one to choose for it.
  bool has_waiting_for(const Request& request) const;
  // Configures the waiting toolkit of this tool, or that of every tool if it is null.
  Result<> open_waiting(const Tool* tool);

  // Creates an empty folder for a toolkit of that size that is being uploaded, and returns its path.
  Result<std::string> make_draft(uint64_t bytes) const;
  // Takes over a draft whose files have been checked against `key`. Adopted toolkits are removed if that is
  // needed to make room for it.
  Result<> admit(const Tool& tool, const Digest& key, ToolkitInfo info, const std::string& draft,
                 const Settings& settings);
  // Turns an adopted toolkit into an added one, because an administrator trusts it.
  Result<> promote(const Digest& key);

  Result<> remove(const Digest& key);

  // Stops the parents of toolkits that have long been unused, and drops broken ones.
  void maintain();

 private:
  struct Waiting {
    const Tool* tool = nullptr;
    uint64_t library_bytes = 0;
  };
  // A parent that has loaded the libraries in a draft.
  struct LoadedDraft {
    std::string folder;
    std::shared_ptr<WarmParent> parent;
  };

  Result<> replace_configured(const Settings& settings, std::set<const Tool*> lazy_tools)
      KCACHE_REQUIRES(change_mutex_);
  Result<std::shared_ptr<Toolkit>> open_configured(const ToolkitFiles& files, const Settings& settings,
                                                   const CompilerInfo& beside) const;
  std::optional<LoadedDraft> copy_and_load(const Tool& tool, const std::vector<ToolkitFile>& files,
                                           const ToolkitInfo& info) const;
  bool has_copy_for(const Tool& tool) const;
  // Adds a toolkit to `kept_`, and publishes the list. Its INFO file must have been written.
  void keep(const Tool& tool, const Digest& key, const ToolkitInfo& info,
            std::shared_ptr<WarmParent> parent = nullptr) KCACHE_REQUIRES(change_mutex_);
  std::string copy_of(const Digest& key) const { return folder_ + "/" + key.hex(); }
  void publish() KCACHE_REQUIRES(change_mutex_);

  const ToolList tools_;
  const std::string folder_;
  const std::string worker_executable_;
  List bundled_;

  Mutex change_mutex_;
  Settings settings_ KCACHE_GUARDED_BY(change_mutex_);
  // These tools have not been asked for yet.
  std::set<const Tool*> lazy_tools_ KCACHE_GUARDED_BY(change_mutex_);
  List configured_ KCACHE_GUARDED_BY(change_mutex_);
  // These are the ones that were added or adopted.
  List kept_ KCACHE_GUARDED_BY(change_mutex_);

  mutable Mutex list_mutex_;
  std::shared_ptr<const List> list_ KCACHE_GUARDED_BY(list_mutex_);
  std::vector<Waiting> waiting_ KCACHE_GUARDED_BY(list_mutex_);
};

// Returns null if the list has no toolkit with this key.
std::shared_ptr<Toolkit> find_in(const Toolkits::List& list, const Digest& key);

}  // namespace kcache::core
