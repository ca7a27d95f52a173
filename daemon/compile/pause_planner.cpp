#include "daemon/compile/pause_planner.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "common/base/units.hpp"

namespace kcache::core {
namespace {

constexpr size_t longest_prefix = 4 * mebibyte;
constexpr uint64_t max_seen_bytes = 16 * mebibyte;
constexpr size_t max_seen_texts = 256;
constexpr size_t max_compared_texts = 16;
constexpr size_t max_kinds = 16'384;

Digest kind_of_guesses(uid_t user) {
  return Hasher().field("user", user).finish();
}

Digest kind_of_prefix(uid_t user, const Digest& family, std::string_view prefix) {
  return Hasher().field("user", user).field("family", family).field("prefix", prefix).finish();
}

size_t shared_lines(std::string_view one, std::string_view other) {
  const auto equal = static_cast<size_t>(std::ranges::mismatch(one, other).in1 - one.begin());
  return one.substr(0, equal).rfind('\n') + 1;
}

}  // namespace

std::optional<size_t> PausePlanner::plan(const SnapshotRules& rules, const Text& text,
                                         std::optional<size_t> start, TimePoint now) {
  const std::string_view head = text.text.substr(0, longest_prefix);
  const std::optional<size_t> shared = longest_shared(text);
  remember(text, now);

  // Even a snapshot of no text at all saves the compiler's start.
  const auto is_gain = [&](size_t pause) {
    return !start || (pause > *start && rules.is_costly(head.substr(*start, pause - *start)));
  };
  if (shared && is_gain(*shared) && may_try(kind_of_prefix(text.user, text.family, head.substr(0, *shared))))
    return shared;
  const size_t guess = rules.likely_prefix(head);
  if (is_gain(guess) && may_try(kind_of_guesses(text.user))) return guess;
  return std::nullopt;
}

std::optional<size_t> PausePlanner::longest_shared(const Text& text) const {
  std::optional<size_t> longest;
  size_t compared = 0;
  for (const Seen& seen : seen_) {
    if (seen.user != text.user || seen.family != text.family || seen.request == text.request) continue;
    // The compiler pauses only when it wants another byte, so the last line is left for afterwards.
    const std::string_view without_end = text.text.substr(0, text.text.size() - 1);
    longest = std::max(longest.value_or(0), shared_lines(without_end, seen.text));
    if (++compared == max_compared_texts) break;
  }
  return longest;
}

void PausePlanner::remember(const Text& text, TimePoint now) {
  if (std::ranges::count(seen_, text.request, &Seen::request) > 0) return;
  seen_.push_front(
      {text.user, text.family, text.request, std::string(text.text.substr(0, longest_prefix)), now});
  std::vector<OwnedBytes> costs;
  for (const Seen& seen : seen_) costs.push_back({seen.user, seen.text.size()});
  while (const auto index = next_to_evict(costs, max_seen_bytes, max_seen_texts)) {
    seen_.erase(std::next(seen_.begin(), static_cast<ptrdiff_t>(*index)));
    costs.erase(costs.begin() + static_cast<ptrdiff_t>(*index));
  }
}

// A pause costs a few milliseconds and some memory. If pauses of a kind come to nothing, they get rarer.
bool PausePlanner::may_try(const Digest& kind) {
  constexpr uint64_t free_tries = 4;
  if (chances_.size() == max_kinds) chances_.clear();
  const uint64_t chance = ++chances_[kind];
  return chance <= free_tries || std::has_single_bit(chance);
}

void PausePlanner::note_success(uid_t user, const Digest& family, std::string_view prefix) {
  chances_.erase(kind_of_guesses(user));
  chances_.erase(kind_of_prefix(user, family, prefix));
}

void PausePlanner::forget_before(TimePoint time) {
  while (!seen_.empty() && seen_.back().time < time) seen_.pop_back();
  if (seen_.empty()) chances_.clear();
}

std::optional<size_t> next_to_evict(std::span<const OwnedBytes> snapshots, uint64_t max_bytes,
                                    size_t max_count) {
  uint64_t total = 0;
  std::map<uid_t, uint64_t> by_owner;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    // One that could never fit must not push out others first.
    if (snapshots[index].bytes > max_bytes) return index;
    total += snapshots[index].bytes;
    by_owner[snapshots[index].owner] += snapshots[index].bytes;
  }
  if (total <= max_bytes && snapshots.size() <= max_count) return std::nullopt;
  size_t chosen = 0;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    if (by_owner[snapshots[index].owner] >= by_owner[snapshots[chosen].owner]) chosen = index;
  }
  return chosen;
}

}  // namespace kcache::core
