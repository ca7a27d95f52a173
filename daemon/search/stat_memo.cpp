#include "daemon/search/stat_memo.hpp"

#include "common/base/record.hpp"

namespace kcache::core {

bool StatMemo::complete(const Peer& peer, std::string_view path, Observation& seen) {
  if (seen.kind != FileKind::regular && seen.kind != FileKind::hashed) return true;
  if (!enabled_) return seen.kind == FileKind::hashed;
  key_.assign(bytes_of(peer.uid)).append(bytes_of(peer.view)).append(bytes_of(seen.signature)).append(path);
  if (seen.kind == FileKind::regular) {
    if (const auto found = newer_.find(key_); found != newer_.end()) {
      seen.digest = found->second;
      return true;
    }
    const auto found = older_.find(key_);
    if (found == older_.end()) return false;
    seen.digest = found->second;
  }
  remember(seen.digest);
  return true;
}

void StatMemo::remember(const Digest& digest) {
  // This estimates the memory of one map entry, apart from the bytes of its key.
  constexpr size_t overhead_bytes = 128;
  const bool is_new = newer_.insert_or_assign(key_, digest).second;
  if (is_new) newer_bytes_ += key_.size() + overhead_bytes;
  if (newer_bytes_ <= budget_ / 2) return;
  older_ = std::exchange(newer_, {});
  newer_bytes_ = 0;
}

}  // namespace kcache::core
