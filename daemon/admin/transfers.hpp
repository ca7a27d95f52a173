#pragma once

#include <atomic>
#include <map>

#include "daemon/admin/administration.hpp"
#include "daemon/store/bundle.hpp"

namespace kcache::core {

// Carries out the calls Export and Import of admin.proto, and keeps the state of each transfer between its
// calls. The Server owns it. It is thread-safe. The two calls wait for the disk, so they run on the
// administration threads. Only maintain() and set_settings() are called on the event loop.
class Transfers {
 public:
  Transfers(const Settings& settings, Store& store, const Toolkits& toolkits)
      : folder_(settings.store), store_(store), toolkits_(toolkits) {
    set_settings(settings);
  }

  void set_settings(const Settings& settings) { max_entry_bytes_ = 2 * settings.max_result_size; }

  Result<v1::ExportResponse> export_more(const Peer& peer, const v1::ExportRequest& request);
  Result<v1::ImportResponse> import_more(const Peer& peer, const v1::ImportRequest& request);

  // Forgets the transfers that their clients have abandoned.
  void maintain();

 private:
  struct Transfer {
    std::chrono::steady_clock::time_point used;
    // Only an export uses these.
    std::optional<std::string> arch;
    BundleWriter writer;
    std::string after_key;
    std::string unsent;
    bool has_ended = false;
    uint64_t entries = 0;
    uint64_t left_out = 0;
    // An import collects the bundle in this file.
    Descriptor file;
  };

  // A transfer is out of the map while a call works on it. An `id` of zero stands for a new transfer, and
  // put_back() returns the id that it then has.
  Result<Transfer> take(uint64_t id);
  uint64_t put_back(uint64_t id, Transfer transfer);
  Result<> write_more(Transfer& transfer) const;
  Result<v1::ImportResponse> store_all(int file, uid_t owner) const;

  const std::string folder_;
  std::atomic<uint64_t> max_entry_bytes_ = 0;
  Store& store_;
  const Toolkits& toolkits_;
  Mutex mutex_;
  std::map<uint64_t, Transfer> transfers_ KCACHE_GUARDED_BY(mutex_);
  uint64_t last_id_ KCACHE_GUARDED_BY(mutex_) = Store::system_time();
};

}  // namespace kcache::core
