#pragma once

#include <map>
#include <unordered_set>

#include "daemon/admin/batches.hpp"
#include "daemon/admin/entry_filter.hpp"
#include "daemon/admin/incoming_bundle.hpp"
#include "daemon/store/served_bundles.hpp"

namespace kcache::core {

// Carries out the calls Export and Import of admin.proto, and keeps the state of each transfer between its
// calls. It is thread-safe. The two calls wait for the disk, so they run on the administration threads. Only
// maintain() and set_settings() are called on the event loop.
class Transfers {
 public:
  Transfers(const Settings& settings, Store& store, const ServedBundles& bundles, Toolkits& toolkits)
      : folder_(settings.store), store_(store), bundles_(bundles), toolkits_(toolkits), settings_(settings) {}

  void set_settings(const Settings& settings);

  Result<v1::ExportResponse> export_more(const Peer& peer, const v1::ExportRequest& request);
  Result<v1::ImportResponse> import_more(const Peer& peer, const v1::ImportRequest& request);

  // Forgets the transfers that their clients have abandoned.
  void maintain();

 private:
  struct Transfer {
    std::chrono::steady_clock::time_point used;
    // Only an export uses these.
    std::optional<std::string> arch;
    EntryFilter filter;
    // If there are any, no other entries are exported.
    std::unordered_set<Digest, DigestHash> keys;
    Peer exporter;
    std::vector<Digest> own_scopes;
    BundleWriter writer;
    std::string after_key;
    bool has_scanned_all = false;
    Batches<std::vector<PackedEntry>> packing;
    // The first `sent` bytes of these have gone out.
    std::string written;
    size_t sent = 0;
    bool has_ended = false;
    uint64_t entries = 0;
    uint64_t left_out = 0;
    std::unordered_set<Digest, DigestHash> toolkits;
    // Only an import uses this.
    std::unique_ptr<IncomingBundle> incoming;
  };

  // A transfer is out of the map while a call works on it. An `id` of zero stands for a new transfer, and
  // put_back() returns the id that it then has.
  Result<Transfer> take(uint64_t id);
  uint64_t put_back(uint64_t id, Transfer transfer);
  Result<> begin_export(const Peer& peer, const v1::ExportRequest& request, Transfer& transfer) const;
  Result<> pack_more(Transfer& transfer) const;
  Result<> write_more(Transfer& transfer) const;
  Result<v1::ImportResponse> store_all(int file, const Peer& peer) const;
  Settings current_settings() const;

  const std::string folder_;
  Store& store_;
  const ServedBundles& bundles_;
  Toolkits& toolkits_;
  mutable Mutex mutex_;
  Settings settings_ KCACHE_GUARDED_BY(mutex_);
  std::map<uint64_t, Transfer> transfers_ KCACHE_GUARDED_BY(mutex_);
  uint64_t last_id_ KCACHE_GUARDED_BY(mutex_) = Store::system_time();
};

}  // namespace kcache::core
