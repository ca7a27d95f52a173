#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "common/files/probe.hpp"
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
  bool complete(const Peer& peer, std::string_view path, Observation& seen);

 private:
  void remember(const Digest& digest);

  const bool enabled_;
  const size_t budget_;
  size_t newer_bytes_ = 0;
  std::unordered_map<std::string, Digest> newer_;
  std::unordered_map<std::string, Digest> older_;
  // This buffer is reused, to save an allocation for each file.
  std::string key_;
};

}  // namespace kcache::core
