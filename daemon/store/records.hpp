#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/digest.hpp"
#include "common/base/record.hpp"
#include "common/files/probe.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/invocation.hpp"
#include "daemon/base/account.hpp"

// This file defines what the database holds. Values are records (common/base/record.hpp). A change here
// needs a new store_format and a migration: see migrations.hpp.
//
//   table    key                              value
//   outputs  result key                       checksum, then encode_output()
//   outputs  "x" result key                   Provenance
//   index    "e" result key                   EntryInfo
//   index    "s" source digest, result key    nothing
//   index    "u" payer, last use, result key  the entry's size; big-endian numbers, so the oldest is first
//   index    "v" account, last use, result key  the same, for a supplied entry
//   index    "r" request key                  list of ListUse, newest first
//   index    "l" request key, list key        the paths of a PathList; the list key is their checksum
//   index    "t" payer, Account::group        Totals
//   index    "m"                              MigrationProgress; see migrations.hpp
//   index    "n" result key                   EntryLabel
//   index    "h" result key                   the number of the entry's hits
//   index    "c"                              the daemon's counters; see daemon/cache/statistics.cpp
//   index    "g"                              the bytes that were removed since the last compaction
//   index    "d"                              list of the driver versions of imported entries
//
// The last five kinds of row may be missing, and a release that does not know them can ignore them. Adding
// such a row needs no new format.
//
// An entry's payer is its first owner. In a "v" row, an account is its payer and the digest of its group.
// Source text is not stored. An entry's rows are written, and erased, in one batch.
namespace kcache::core {

// A supplied entry has this in place of a toolkit's key.
inline const Digest& no_toolkit() {
  static const Digest marker = Digest::from_bytes("supplied by a client: no toolkit").value();
  return marker;
}

struct EntryInfo {
  bool is_supplied() const { return toolkit == no_toolkit(); }
  Digest request;
  Digest probe_list;
  Digest toolkit;
  // `source` is the digest of the source, or of a link's inputs. `rest` is the digest of everything else in
  // the request that has no field here.
  Digest source;
  Digest rest;
  std::string name;
  std::string arch;
  std::string driver;
  // This lists every user who caused the entry to be compiled.
  std::vector<uid_t> owners;
  bool failed = false;
  uint64_t compile_ms = 0;
  uint64_t size = 0;
  uint64_t created_ns = 0;
  uint64_t used_ns = 0;
  // Only a supplied entry has the remaining fields, also in its stored form.
  std::string tool = {};
  Digest scope = {};
  // This is set if the entry counts towards Account::overflow().
  bool is_in_overflow = false;

  void fields(auto& archive) {
    archive(request, probe_list, toolkit, source, rest, name, arch, driver, owners, failed, compile_ms, size,
            created_ns, used_ns);
    if (is_supplied()) archive(tool, scope, is_in_overflow);
  }
};

// A fingerprint holds the first bytes of a digest, which are enough to tell a person what differs.
struct Fingerprint {
  bool operator==(const Fingerprint&) const = default;
  std::string name;
  uint64_t value = 0;

  void fields(auto& archive) { archive(name, value); }
};

// Records what went into an entry, so that a miss can be explained. It never decides whether a request hits.
struct Provenance {
  // This is the invocation as the compiler saw it.
  Invocation invocation;
  // This lists each stand-in, followed by the folder that it stood for.
  std::vector<std::string> folders;
  std::vector<std::string> name_expressions;
  // These are the in-memory headers, or a link's inputs.
  std::vector<Fingerprint> contents;
  // Each probe has one number, with its FileKind in the lowest byte and a fingerprint of the file above that.
  std::vector<uint64_t> outcomes;

  void fields(auto& archive) { archive(invocation, folders, name_expressions, contents, outcomes); }
};

// This is a whole entry. Bundles and the cluster carry it in the form that encode_entry() gives.
struct Entry {
  Digest key;
  EntryInfo info;
  PathList probes;
  Provenance provenance;
  std::shared_ptr<const CompileOutput> output;
  // A failed compile has no kernels, so its label gets this guess. Bundles and the cluster do not carry it.
  std::string guessed_kernel = {};
};

// Returns the output for any number of owners. A large one is never freed on the event loop.
std::shared_ptr<const CompileOutput> share_output(CompileOutput output);

// An encoded entry is its key, info, probes and provenance as a record, followed by its output in either of
// the output's two forms.
std::string encode_entry(const Entry& entry);
std::optional<Entry> decode_entry(std::string_view bytes);

// Records that the compiles of a request by `owner` have probed `list`, and for how many entries.
struct ListUse {
  Digest list;
  uid_t owner = 0;
  uint64_t entries = 0;

  void fields(auto& archive) { archive(list, owner, entries); }
};

struct Totals {
  uint64_t entries = 0;
  uint64_t bytes = 0;

  void fields(auto& archive) { archive(entries, bytes); }
};

inline constexpr std::string_view info_prefix = "e";
inline constexpr std::string_view provenance_prefix = "x";
inline constexpr std::string_view label_prefix = "n";
inline constexpr std::string_view hits_prefix = "h";
inline constexpr std::string_view source_prefix = "s";
inline constexpr std::string_view request_prefix = "r";
inline constexpr std::string_view list_prefix = "l";
inline constexpr std::string_view totals_prefix = "t";
inline constexpr const char* counters_row = "c";
inline constexpr const char* unreclaimed_row = "g";
inline constexpr const char* imported_drivers_row = "d";

// Returns the start of a row: its letter, as in the table above, and a key.
inline std::string row_of(std::string_view letter, const Digest& key) {
  return std::string(letter).append(key.view());
}

// Returns the prefix that an account's "u" or "v" rows have in common.
std::string use_rows(const Account& account);

std::string use_row(const EntryInfo& info, const Digest& key);
// Returns the last use and the result key of a "u" or "v" row, which sort in the order of use.
std::string_view use_in_row(std::string_view row);
std::string totals_row(const Account& account);
Account account_in_totals_row(std::string_view row);
Account account_of(const EntryInfo& info);

// Returns the result key at the end of an "e", "s", "u" or "v" row.
std::optional<Digest> key_in_row(std::string_view row);

// seal() puts a checksum before the encoded output, and unseal() verifies it. The checksum covers the key
// too, so a value is valid only under its own key.
std::string seal(const Digest& key, const CompileOutput& output);
std::optional<CompileOutput> unseal(const Digest& key, std::string_view value);

}  // namespace kcache::core
