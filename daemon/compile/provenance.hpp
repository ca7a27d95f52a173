#pragma once

#include "common/request/build_request.hpp"
#include "daemon/base/counters.hpp"
#include "daemon/compile/resolved_request.hpp"
#include "daemon/store/records.hpp"
#include "daemon/toolkits/toolkits.hpp"

namespace kcache::core {

// Fills in the entry's provenance and the digests of its info. It hashes every in-memory header.
void record_provenance(const ResolvedRequest& resolved, const std::vector<ProbeOutcome>& outcomes,
                       Entry& entry);

// These two record the provenance of a supplied entry. A part's fingerprint covers the scope, so that it does
// not show where two scopes have equal parts.
void record_key_parts(const std::vector<KeyPart>& parts, const Digest& scope, Provenance& made);
void record_outcomes(const std::vector<ProbeOutcome>& outcomes, Provenance& made);

// Returns whether the entry is a compile whose program has a made-up name.
bool has_made_up_name(const EntryInfo& info);

// Returns how far apart two entries are, judged by their infos alone. It is zero if only their files differ.
int distance(const EntryInfo& one, const EntryInfo& other);

// Returns the counter that says why an entry had to be compiled. `relatives` are the entries that were made
// from the same source.
uint64_t Counters::*reason_for_miss(const EntryInfo& info, const std::vector<EntryInfo>& relatives);

struct Difference {
  enum class Part {
    toolkit,
    driver,
    architecture,
    source,
    name,
    option,
    name_expression,
    header,
    input,
    key,
    label,
    directory,
  };
  enum class Kind {
    // The detail has the new value and the old one.
    value,
    // It names an element of a list, and says that this is new, is gone or has other content.
    element,
    // A list has the same elements in another order.
    order,
    // All that is known is that the part differs.
    opaque,
    // The detail is a whole clause.
    clause,
  };

  // Returns the name of the part, such as "option".
  std::string_view what() const;
  // Returns the difference as the cause of a miss, such as "the flag -DTILE=64 is new".
  std::string as_cause() const;

  Part part;
  Kind kind;
  std::string detail;
};

// Returns how `entry` differs from `nearest`. Their outputs are not needed.
std::vector<Difference> differences(const Entry& entry, const Entry& nearest, const Toolkits::List& toolkits);

// Takes an option as the compiler saw it, and returns it with the caller's folder in place of the stand-in.
std::string with_real_folder(const PathMap& paths, const std::string& option);

}  // namespace kcache::core
