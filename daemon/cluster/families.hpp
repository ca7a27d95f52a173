#pragma once

#include <set>
#include <unordered_map>

#include "daemon/base/task_threads.hpp"
#include "daemon/cluster/cluster_health.hpp"

namespace kcache::core {

// Lets a node say why it has missed, although the entry that it is compared with lies only in the cluster.
//
// A family is one value there. It describes one user's latest entries with one source, or with one kernel's
// name. The source of a supplied result stands for its scope, tool and name. Families never decide whether a
// request hits, and no request waits for them: they are written after an entry, on threads of their own, and
// read only for an explanation. If two nodes write one at once, a description is lost.
//
// The Publisher owns it. Any thread may call it.
class Families {
 public:
  using Keys = SealedStore::Keys;

  struct Member {
    Digest key;
    EntryInfo info;
    std::string kernel;
    // This tells one run of a daemon from all others.
    std::string writer;
    // These are the entry's probes and provenance. If they are long, they have a value of their own instead.
    std::string details;

    void fields(auto& archive) { archive(key, info, kernel, writer, details); }
  };
  using Family = std::vector<Member>;
  template <typename T>
  using ByKey = std::unordered_map<Digest, T, DigestHash>;

  // This is an entry of this node's store, without its output.
  struct Outline {
    EntryInfo info;
    std::vector<std::string> kernels;
    PathList probes;
    Provenance provenance;
  };
  using LoadOutline = std::function<std::optional<Outline>(const Digest& key)>;

  Families(SealedStore& store, ClusterHealth& health, LoadOutline load_outline)
      : store_(store), health_(health), load_outline_(std::move(load_outline)) {}

  // Returns the keys of an entry's families. `kernels` are those of its label.
  static Keys keys_of(const EntryInfo& info, const std::vector<std::string>& kernels, uid_t user);
  static Digest key_of_details(const Digest& entry, uid_t user);
  // Fills in the probes and the provenance, and returns whether it could.
  static bool decode_details(std::string_view details, Entry& entry);

  // Starts to describe an entry that `user` has had sent, and does not wait. `ticket` is the Publisher's.
  void add(const Entry& entry, uid_t user, uint64_t ticket);
  // Starts to keep the descriptions of some of these entries from expiring.
  void keep(const std::vector<UsedEntry>& entries, uint64_t ticket);
  // Returns how many writes are open for the tickets up to this one.
  uint64_t pending(uint64_t through_ticket) const;
  // Finishes the writes that were started.
  void stop() { threads_.stop(); }

  // These two wait for the cluster. They read a bounded number of values and bytes, and leave out each key
  // that they have not come to, or for which the cluster has not answered.
  ByKey<Family> read_families(const Keys& keys);
  ByKey<std::string> read_details(const Keys& keys);

 private:
  struct Waiting {
    Member member;
    uint64_t ticket = 0;
  };

  ByKey<std::string> read(std::string_view kind, const Keys& keys);
  void write_details(const Digest& key, std::string details, uint64_t ticket) KCACHE_REQUIRES(mutex_);
  void write_family(const Digest& key);
  Result<> merge(const Digest& key, const std::vector<Waiting>& added);

  SealedStore& store_;
  ClusterHealth& health_;
  const LoadOutline load_outline_;
  const std::string writer_ = random_bytes(sizeof(uint64_t));

  mutable Mutex mutex_;
  // A family is here while a task is to write it. All that has come meanwhile goes into its next write.
  ByKey<std::vector<Waiting>> waiting_ KCACHE_GUARDED_BY(mutex_);
  std::multiset<uint64_t> open_tickets_ KCACHE_GUARDED_BY(mutex_);
  uint64_t waiting_detail_bytes_ KCACHE_GUARDED_BY(mutex_) = 0;
  uint64_t used_entries_ KCACHE_GUARDED_BY(mutex_) = 0;
  TaskThreads threads_{16};
};

}  // namespace kcache::core
