#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/compile_output.hpp"
#include "common/digest.hpp"
#include "common/invocation.hpp"
#include "common/probe.hpp"
#include "common/record.hpp"

// What the database holds. Values are records (common/record.hpp). A change here needs a new
// StoreDirectory::format_version and a migration.
//
//   table    key                              value
//   outputs  result key                       checksum, then CompileOutput
//   outputs  "x" result key                   Provenance
//   index    "e" result key                   EntryInfo
//   index    "s" source digest, result key    nothing
//   index    "u" payer, last use, result key  the entry's size; big-endian numbers, so the oldest is first
//   index    "r" request key                  list of ListUse, newest first
//   index    "l" request key, list key        the paths of a PathList; the list key is their checksum
//   index    "t" payer                        Totals
//
// An entry's payer is its first owner.
// Source text is not stored. An entry's rows are written, and erased, in one batch.
namespace kcache::core {

struct EntryInfo {
  Digest request;
  Digest probe_list;
  Digest toolkit;
  // Of the source, or of a link's inputs; and of all else in the request that has no field here.
  Digest source;
  Digest rest;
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
  archive(info.request, info.probe_list, info.toolkit, info.source, info.rest, info.name, info.arch,
          info.driver, info.owners, info.failed, info.compile_ms, info.size, info.created_ns, info.used_ns);
}

// The first bytes of a digest: enough to tell a person what differs.
struct Fingerprint {
  bool operator==(const Fingerprint&) const = default;
  std::string name;
  uint64_t value = 0;
};

template <typename Archive>
void fields(Archive& archive, Fingerprint& print) {
  archive(print.name, print.value);
}

// What went into an entry, for explaining a miss. Nothing is served by it.
struct Provenance {
  // As the compiler saw them.
  Invocation invocation;
  // Each stand-in, followed by the folder that it stood for.
  std::vector<std::string> folders;
  std::vector<std::string> name_expressions;
  // In-memory headers, or a link's inputs.
  std::vector<Fingerprint> contents;
  // For each probe: its FileKind in the lowest byte, and above that a fingerprint of the file.
  std::vector<uint64_t> outcomes;
};

template <typename Archive>
void fields(Archive& archive, Provenance& made) {
  archive(made.invocation, made.folders, made.name_expressions, made.contents, made.outcomes);
}

// All of an entry. Bundles and the cluster carry it as encode_entry() gives it.
struct Entry {
  Digest key;
  EntryInfo info;
  PathList probes;
  Provenance provenance;
  std::shared_ptr<const CompileOutput> output;
};

std::string encode_entry(const Entry& entry);
std::optional<Entry> decode_entry(std::string_view bytes);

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
inline constexpr std::string_view totals_prefix = "t";

std::string info_row(const Digest& key);
std::string provenance_row(const Digest& key);
// These two are followed by more.
std::string source_rows(const Digest& source);
std::string use_rows(uid_t payer);
std::string use_row(const EntryInfo& info, const Digest& key);
std::string totals_row(uid_t payer);
// Of a "u" or "t" row.
uid_t payer_in_row(std::string_view row);
uid_t payer_of(const EntryInfo& info);
std::string request_row(const Digest& request);
std::string list_row(const Digest& request, const Digest& list);

// The key at the end of an "e", "s" or "u" row.
std::optional<Digest> key_in_row(std::string_view row);

// The checksum covers the key too, so a value is good under its own key only.
std::string seal(const Digest& key, const CompileOutput& output);
std::optional<CompileOutput> unseal(const Digest& key, std::string_view value);

}  // namespace kcache::core
