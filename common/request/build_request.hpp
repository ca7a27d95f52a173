#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"

// These types mirror the messages of cache.proto that are about supplied results. That file describes their
// fields. All are plain values.
namespace kcache::core {

inline constexpr size_t max_piece_bytes = 512 * kibibyte;
inline constexpr size_t max_likely_probe_bytes = 64 * kibibyte;

// Says what is at each of the paths, as FileObserver::observe() does for one.
using ObservePaths = std::function<std::vector<Observation>(const PathList& paths, bool want_digests)>;

struct KeyPart {
  std::string name;
  Digest digest;
};

struct BuildRequest {
  enum class Operation { build, get, put, list_labels };

  std::string tool;
  std::string key;
  std::string name;
  std::string secret = {};
  bool never_waits = false;
  std::string refresh = {};
  PathList likely_probes = {};
  // If this is set, it answers the daemon's probes, which then need not be real paths. It is not sent.
  ObservePaths observe = {};
  Operation operation = Operation::build;
  std::string label = {};
  bool replaces = false;
};

struct KnownFile {
  FileSignature signature;
  Digest digest;
};

struct LeaseQuestion {
  std::chrono::milliseconds period{0};
  uint64_t max_result_bytes = 0;
  uint64_t max_file_bytes = 0;
  std::vector<KnownFile> known_files = {};
};

struct Supply {
  // This is an encoded FileSet.
  std::string files;
  PathList probes = {};
  std::vector<Observation> observations = {};
  uint64_t build_ms = 0;
  std::vector<std::string> options = {};
  std::vector<std::string> names = {};
  std::vector<KeyPart> key_parts = {};
};

// Sorts the parts by name, and returns a key that covers them and `unnamed`. No two may have the same name.
Result<std::string> key_of_parts(std::vector<KeyPart>& parts, std::string_view unnamed);

Result<> validate(const BuildRequest& request);
Result<> check_tool_name(std::string_view tool);
// `origin` says where the secret is from. The error never has the secret in it.
Result<> check_secret(std::string_view secret, const std::string& origin);

// Returns the reason to decline a result that is larger than its lease allows.
Error too_large_to_supply(uint64_t size, uint64_t limit);

// Returns whether an observation says all that a compiler could have learnt at its path.
bool is_comparable(const Observation& seen);

// A scope is known by a digest. The daemon makes it from the secret itself, so a stored scope opens nothing.
Digest scope_of_secret(std::string_view secret);
Digest scope_of_user(uid_t user);

// This key is of another kind than that of a compile or a link, so the two can never be equal.
Digest request_key(const BuildRequest& request, const Digest& scope);

}  // namespace kcache::core
