#pragma once

#include "common/keys.hpp"
#include "daemon/cache/counters.hpp"
#include "daemon/cache/order.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

// Fills in the entry's provenance and the digests of its info. It hashes every in-memory header.
void record_provenance(const Order& order, const std::vector<Outcome>& outcomes, Entry& entry);

// How far apart two entries are, going by their infos alone. Zero if only their files differ.
int distance(const EntryInfo& one, const EntryInfo& other);

// The counter for why an entry had to be compiled, given those that were made from the same source.
uint64_t Counters::*reason_for_miss(const EntryInfo& info, const std::vector<EntryInfo>& relatives);

struct Difference {
  // "source", "name", "option", "name expression", "header", "input", "toolkit", "driver", "architecture" or
  // "directory".
  std::string what;
  std::string detail;
};

// How `entry` differs from `nearest`. Their outputs are not needed.
std::vector<Difference> differences(const Entry& entry, const Entry& nearest, const Toolkits::List& toolkits);

// An option as the compiler saw it, with the caller's folder for its stand-in.
std::string with_real_folder(const PathMap& paths, const std::string& option);

}  // namespace kcache::core
