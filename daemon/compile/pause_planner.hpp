#pragma once

#include <sys/types.h>

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <unordered_map>

#include "common/base/clock.hpp"
#include "common/tools/snapshot_rules.hpp"

namespace kcache::core {

struct OwnedBytes {
  uid_t owner = 0;
  uint64_t bytes = 0;
};

// Takes snapshots, or the texts from which they are planned, in order of use, with the latest first. If they
// are too many or too large together, it returns which one goes next: the least recently used of the user who
// has the most.
std::optional<size_t> next_to_evict(std::span<const OwnedBytes> snapshots, uint64_t max_bytes,
                                    size_t max_count);

// Decides where a compile pauses to leave a snapshot behind. It keeps the texts that were compiled lately, to
// find the longest run of whole lines that a new one shares with them. It compares only texts of one user,
// as the speed of a compile would otherwise tell how far a guess at another user's source is right.
class PausePlanner {
 public:
  struct Text {
    uid_t user = 0;
    Digest family;
    // A request that starts over is not compared with itself.
    Digest request;
    std::string_view text;
  };

  // Remembers the text. Returns after how many bytes its compile should pause, if at all. `start` is the size
  // of the snapshot that the compile starts from.
  std::optional<size_t> plan(const SnapshotRules& rules, const Text& text, std::optional<size_t> start,
                             TimePoint now);
  // A snapshot of this user has been used for the first time, so the pause was worth its cost.
  void note_success(uid_t user, const Digest& family, std::string_view prefix);
  // Forgets the texts that were compiled before this time.
  void forget_before(TimePoint time);

 private:
  struct Seen {
    uid_t user = 0;
    Digest family;
    Digest request;
    std::string text;
    TimePoint time;
  };

  // Returns nothing if there is no text to compare with.
  std::optional<size_t> longest_shared(const Text& text) const;
  void remember(const Text& text, TimePoint now);
  bool may_try(const Digest& kind);

  // The newest comes first.
  std::list<Seen> seen_;

  // This counts the chances for a kind of pause since one was last of use. A kind is either one prefix, or
  // all guesses for one user.
  std::unordered_map<Digest, uint64_t, DigestHash> chances_;
};

}  // namespace kcache::core
