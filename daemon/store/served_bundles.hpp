#pragma once

#include <unistd.h>

#include <atomic>
#include <deque>

#include "common/os/descriptor.hpp"
#include "common/request/keys.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/store/bundle_index.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// The bundles that the daemon serves from in place. It keeps only their indexes in memory, and checks each
// entry when it reads it. So a bundle's size hardly matters, and one that changes on disk cannot give a wrong
// hit.
//
// It is thread-safe, and only the constructor and the load_ functions read the disk.
class ServedBundles {
 public:
  struct Report {
    std::string path;
    uint64_t entries = 0;
    // This is empty if all is well.
    std::string trouble;
    BundleTargets targets;
    std::string checksum;
    std::vector<BundleToolkit> toolkits;
  };

  // A bundle that cannot be used is logged and skipped.
  ServedBundles(const std::vector<std::string>& paths, uint64_t max_entry_bytes);

  // Returns the request's lists if it has none, or only the empty one. Otherwise returns null, as they must
  // be loaded.
  std::shared_ptr<const ProbeLists> lists_in_index(const Digest& request) const;
  // `on_read` is shown each entry that is read for the sake of its list.
  ProbeLists load_lists(const Digest& request, const std::function<void(const Entry&)>& on_read) const;
  bool has_entry(const Digest& key) const;
  // Returns null for a miss.
  std::shared_ptr<const CompileOutput> load_output(const Digest& key) const;

  std::optional<Entry> load_entry(const Digest& key) const;
  // This reads only the start of the entry, and so cannot check it.
  std::optional<EntryInfo> load_info(const Digest& key) const;

  // Returns the lowest key whose bytes are not below `from`.
  std::optional<Digest> first_key_from(std::string_view from) const;
  // Returns the path of the first bundle that has the entry, or an empty one.
  std::string path_of(const Digest& key) const;

  // Returns the scopes whose entries serve this user without their secret. Only the user of a personal
  // daemon, who has chosen its bundles, has any: those of the bundles' exporters.
  std::vector<Digest> scopes_open_to(uid_t user, Supplied mode) const;
  const std::vector<std::string>& drivers() const { return drivers_; }
  uint64_t entries() const;
  std::vector<BundleToolkit> toolkits() const;
  std::vector<Report> reports() const;

 private:
  struct Bundle {
    std::string path;
    Descriptor file;
    std::string checksum;
    // This says why the bundle is skipped. Its index is empty then.
    std::string refusal;
    // Its rows are sorted by their result key.
    BundleIndex index;
    // This has the same rows, sorted by their request key.
    std::vector<const BundleRow*> by_request;
    mutable std::atomic<bool> has_damaged_entry = false;
  };

  static Result<> open(Bundle& bundle, uint64_t max_entry_bytes);
  static std::optional<Entry> read(const Bundle& bundle, const BundleRow& row);

  std::deque<Bundle> bundles_;
  std::vector<std::string> drivers_;
  std::vector<Digest> own_scopes_;
  const uid_t daemon_user_ = geteuid();
  const std::shared_ptr<const ProbeLists> no_lists_ = std::make_shared<ProbeLists>();
  const std::shared_ptr<const ProbeLists> only_empty_list_ =
      std::make_shared<ProbeLists>(1, ProbeList{probe_list_key({}), {}, {}, true});
};

}  // namespace kcache::core
