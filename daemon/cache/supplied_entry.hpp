#pragma once

#include "common/request/build_request.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

// Holds a valid request for a supplied result, with its scope and its key. It is a plain value, which has
// neither the secret nor the client's own key.
struct ScopedRequest {
  // An error declines the request, or says that it is invalid.
  static Result<ScopedRequest> make(const BuildRequest& request, uid_t user, Supplied mode);

  // Returns what `key` would be in that scope.
  static Digest key_in(const Digest& scope, const BuildRequest& request);

  // Under each request key, a request with a label has only one entry that can serve it, whose key this
  // returns.
  Digest labelled_result_key(const Digest& request) const;

  Digest key;
  Digest scope;
  // A user's own scope holds on this node only, because a uid may be another person's elsewhere.
  bool may_use_cluster = false;
  bool never_waits = false;
  std::string tool;
  std::string name;
  BuildRequest::Operation operation = BuildRequest::Operation::build;
  std::string label;
  bool replaces = false;
};

// Returns the size of the largest result that is taken. It leaves room for the entries of others.
uint64_t max_supplied_size(const Settings& settings);

// Returns the `source` that the entry has in this scope. Entries of one tool and name count as variants of
// one source, but only within a scope.
Digest supplied_source(const Digest& scope, const EntryInfo& info);

// Checks what a client has supplied, and makes an entry of it. It goes through all the files, so it must not
// run on the event loop.
Result<Entry> make_supplied_entry(const ScopedRequest& request, Supply supply);

}  // namespace kcache::core
