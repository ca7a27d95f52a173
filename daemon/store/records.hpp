#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "common/compile_output.hpp"
#include "common/digest.hpp"
#include "common/probe.hpp"
#include "common/record.hpp"

// What the database holds. Values are records (common/record.hpp). A change here needs a new
// StoreDirectory::format_version and a migration.
//
//   table    key                           value
//   outputs  result key                    checksum, then CompileOutput
//   index    "e" result key                EntryInfo
//   index    "u" last use, result key      the entry's size; big-endian time, so the oldest is first
//   index    "r" request key               list of ListUse, newest first
//   index    "l" request key, list key     the paths of a PathList; the list key is their checksum
//   index    "t"                           Totals
//
// Source text is not stored. An entry's rows are written, and erased, in one batch.
namespace kcache::core {

struct EntryInfo {
  Digest request;
  Digest probe_list;
  Digest toolkit;
  std::string name;
  std::string arch;
  std::string driver;
  // Every user who caused it to be compiled.
  std::vector<uid_t> owners;
  bool failed = false;
  uint64_t compile_ms = 0;
  uint64_t size = 0;
  uint64_t created_ns = 0;
  uint64_t used_ns = 0;
};

template <typename Archive>
void fields(Archive& archive, EntryInfo& info) {
  archive(info.request, info.probe_list, info.toolkit, info.name, info.arch, info.driver, info.owners,
          info.failed, info.compile_ms, info.size, info.created_ns, info.used_ns);
}

// One user's compiles of a request have probed this list, for this many entries.
struct ListUse {
  Digest list;
  uid_t owner = 0;
  uint64_t entries = 0;
};

template <typename Archive>
void fields(Archive& archive, ListUse& use) {
  archive(use.list, use.owner, use.entries);
}

struct Totals {
  uint64_t entries = 0;
  uint64_t bytes = 0;
};

template <typename Archive>
void fields(Archive& archive, Totals& totals) {
  archive(totals.entries, totals.bytes);
}

inline constexpr std::string_view info_prefix = "e";
inline constexpr std::string_view use_prefix = "u";
inline constexpr std::string_view totals_row = "t";

std::string info_row(const Digest& key);
std::string use_row(uint64_t used_ns, const Digest& key);
std::string request_row(const Digest& request);
std::string list_row(const Digest& request, const Digest& list);

// The key at the end of an "e" or "u" row.
std::optional<Digest> key_in_row(std::string_view row);

// The checksum covers the key too, so a value is good under its own key only.
std::string seal(const Digest& key, const CompileOutput& output);
std::optional<CompileOutput> unseal(const Digest& key, std::string_view value);

}  // namespace kcache::core
