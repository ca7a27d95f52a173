#pragma once

#include "daemon/admin/administration.hpp"

namespace kcache::core {

// Chooses entries of the store for a purge or an export, by all that a PurgeRequest says apart from its keys.
class EntryFilter {
 public:
  static Result<EntryFilter> make(const v1::PurgeRequest& request, const Peer& peer, bool matches_driver,
                                  Store& store, const Toolkits& toolkits);

  // This may wait for the disk.
  bool passes(const Digest& key, const EntryInfo& info) const;

 private:
  bool is_stale(const EntryInfo& info) const;

  v1::PurgeRequest request_;
  Peer peer_;
  std::optional<std::string> arch_;
  bool matches_driver_ = true;
  Store* store_ = nullptr;
  Toolkits::List toolkits_;
  // The entries for these serve every driver.
  std::vector<std::string> imported_drivers_;
  uint64_t now_ns_ = 0;
};

}  // namespace kcache::core
