#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/base/record.hpp"
#include "common/files/probe.hpp"
#include "common/request/build_request.hpp"
#include "daemon/base/caller.hpp"

namespace kcache::core {

// Remembers which digest went with which file signature, so that clients need not hash unchanged files. It
// holds what clients claim, so each user's claims are used for that user alone.
//
// It keeps two generations of digests. When the newer one has filled half of the budget, it replaces the
// older one, so a digest that was not used in that time is forgotten.
class StatMemo {
 public:
  // A memo that is not `enabled` remembers nothing.
  explicit StatMemo(bool enabled, size_t budget_bytes = 24 * mebibyte)
      : enabled_(enabled), budget_(budget_bytes) {}

  // Remembers the digest of a `hashed` file, and fills in that of a `regular` one. Returns false
  // for a regular file whose digest is not known.
  bool complete(const Peer& peer, std::string_view path, Observation& seen) {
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

  // A builder learns its paths only as it builds, so it is told of the large files that were reported last.
  void note_built_with(const Peer& peer, const Observation& seen) {
    constexpr uint64_t min_bytes = 256 * kibibyte;
    constexpr size_t max_files = 128;
    if (!enabled_ || seen.kind != FileKind::hashed || seen.signature.size < min_bytes) return;
    std::erase_if(large_files_, [&](const LargeFile& known) {
      return known.is_of(peer) && known.file.signature == seen.signature;
    });
    if (large_files_.size() == max_files) large_files_.erase(large_files_.begin());
    large_files_.push_back({peer.uid, peer.view, {seen.signature, seen.digest}});
  }

  std::vector<KnownFile> files_built_with(const Peer& peer) const {
    std::vector<KnownFile> files;
    for (const LargeFile& known : large_files_) {
      if (known.is_of(peer)) files.push_back(known.file);
    }
    return files;
  }

 private:
  struct LargeFile {
    uid_t user;
    uint64_t view;
    KnownFile file;

    bool is_of(const Peer& peer) const { return user == peer.uid && view == peer.view; }
  };

  void remember(const Digest& digest) {
    // This estimates the memory of one map entry, apart from the bytes of its key.
    constexpr size_t overhead_bytes = 128;
    const bool is_new = newer_.insert_or_assign(key_, digest).second;
    if (is_new) newer_bytes_ += key_.size() + overhead_bytes;
    if (newer_bytes_ <= budget_ / 2) return;
    older_ = std::exchange(newer_, {});
    newer_bytes_ = 0;
  }

  const bool enabled_;
  const size_t budget_;
  size_t newer_bytes_ = 0;
  std::unordered_map<std::string, Digest> newer_;
  std::unordered_map<std::string, Digest> older_;
  // The one that was reported last is at the end.
  std::vector<LargeFile> large_files_;
  // This buffer is reused, to save an allocation for each file.
  std::string key_;
};

}  // namespace kcache::core
