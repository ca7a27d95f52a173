#pragma once

#include "client/pool/client_pool.hpp"
#include "common/request/file_set.hpp"

// These functions get and put supplied results without a lease, and count, log and trace each call once. What
// no daemon serves is a miss, or is not stored, unless the client forbids that fallback.
namespace kcache::core {

// Holds a result for the caller to read. The list points into the result, so it cannot be copied or moved.
struct FoundFiles {
  struct File {
    std::string name;
    std::string_view content;
  };

  FoundFiles() = default;
  FoundFiles(const FoundFiles&) = delete;
  FoundFiles& operator=(const FoundFiles&) = delete;
  ~FoundFiles() { reuse_for_files(std::move(result.output.files)); }

  // Fills in `files` and `key` from the result.
  Result<> list();

  Compiled result;
  std::string label;
  std::string key;
  std::vector<File> files;
};

// A miss is null.
using FoundList = std::vector<std::unique_ptr<FoundFiles>>;

Result<FoundList> get_many(ClientPool& pool, std::vector<BuildRequest> requests);
// Returns the entries of all labels, which count as one hit.
Result<FoundList> get_all(ClientPool& pool, BuildRequest request);
// Returns whether the files have been stored.
Result<bool> put(ClientPool& pool, BuildRequest request, const Supply& supply);

// Returns whether a request that no daemon has served for this reason is to fail.
bool must_fail(const ClientPool& pool, const Error& reason);

}  // namespace kcache::core
