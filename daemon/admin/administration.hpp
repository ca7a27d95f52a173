#pragma once

#include <kcache/v1/admin.pb.h>

#include "daemon/admin/nearest_entries.hpp"
#include "daemon/base/caller.hpp"
#include "daemon/cluster/families.hpp"
#include "daemon/store/served_bundles.hpp"
#include "daemon/store/store.hpp"
#include "daemon/toolkits/toolkits.hpp"

namespace kcache::core {

// A key or a digest may be shortened to this many hexadecimal digits.
inline constexpr size_t shortest_key_prefix = 4;

// Carries out the calls of admin.proto that read the store and the served bundles, or remove a toolkit. That
// file describes each call. The calls wait for the disk, so they run on the administration threads, any
// number at once, and never on the event loop.
class Administration {
 public:
  // `families` is null without a cluster.
  Administration(Store& store, const ServedBundles& bundles, Toolkits& toolkits, Families* families)
      : store_(store), bundles_(bundles), toolkits_(toolkits), families_(families) {}

  Result<v1::ListResponse> list(const Peer& caller, const v1::ListRequest& request) const;
  Result<v1::ShowResponse> show(const Peer& caller, const v1::ShowRequest& request) const;
  Result<v1::ExplainResponse> explain(const Peer& caller, const v1::ExplainRequest& request) const;
  Result<v1::ExplainMissesResponse> explain_misses(const Peer& caller,
                                                   const v1::ExplainMissesRequest& request) const;
  Result<v1::VerifyResponse> verify(const Peer& caller, const v1::VerifyRequest& request) const;

  Result<v1::RemoveToolkitResponse> remove_toolkit(const Peer& peer,
                                                   const v1::RemoveToolkitRequest& request) const;

 private:
  // Each entry that has a nearest one gets its provenance and probes, and so does that one.
  Result<std::vector<NearestEntries::Subject>> find_nearest(const Peer& peer, std::vector<Entry> entries,
                                                            bool takes_later) const;
  // Fills in the provenance and the probes, from the store or a bundle. Returns whether it could.
  bool load_provenance(const Peer& peer, Entry& entry) const;
  std::shared_ptr<const CompileOutput> load_output(const Digest& key, const EntryInfo& info) const;
  EntryLabel load_label(const Digest& key, const EntryInfo& info) const;
  void describe(const Peer& peer, const Digest& key, const EntryInfo& info, const Toolkits::List& toolkits,
                v1::EntryInfo& entry) const;

  Store& store_;
  const ServedBundles& bundles_;
  Toolkits& toolkits_;
  Families* const families_;
};

// Finds the one entry that this caller sees whose key starts with these digits. Only its key and its info are
// filled in. An entry of a served bundle has no owners, and is an error for the second call.
Result<Entry> find_entry(Store& store, const ServedBundles& bundles, const Peer& peer,
                         const std::string& key_prefix);
Result<Entry> find_stored_entry(Store& store, const ServedBundles& bundles, const Peer& peer,
                                const std::string& key_prefix);

// Returns the caller of a request that has come with this secret, which may be empty.
Peer with_secret(Peer peer, const std::string& secret);
// Returns the scope that the caller's supplied results go to.
Digest own_scope_of(const Peer& peer);
bool is_in_scope(const Digest& scope, const Peer& peer);
bool is_visible(const EntryInfo& info, const Peer& peer);

// Hides the folders of other users in an entry's name.
EntryInfo as_seen_by(const Peer& peer, EntryInfo info);

// Returns an empty name if the entry's toolkit is gone.
std::string tool_of(const EntryInfo& info, const Toolkits::List& toolkits);

// Returns an error unless the peer is an administrator. `action` goes into the message, as in "stop the
// daemon".
Result<> need_administrator(const Peer& peer, const std::string& action);

// Returns the canonical name of the architecture in `text`, or no filter if `text` is empty.
Result<std::optional<std::string>> arch_filter(const std::string& text);

}  // namespace kcache::core
