#pragma once

#include <optional>

#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// Two requests by which a toolkit shows that its snapshots give what a plain compile gives.
struct Canary {
  Request first;
  Request second;
  // The texts of the two are equal up to here.
  size_t shared_bytes = 0;
};

// Tells the daemon how a tool's requests can share a snapshot, which is a compiler that has been paused part
// of the way through its text. A request must have its contents.
class SnapshotRules {
 public:
  // Returns the text that the compiler reads from start to end.
  virtual std::string_view text(const Request& request) const = 0;
  // Returns a key that is equal for all requests with an equal placeholder_input(). They are a family, and
  // can share snapshots. Returns nothing if the request cannot be paused.
  virtual std::optional<Digest> family(const Request& request, const Invocation& invocation) const = 0;
  // Returns the input with which a compiler that will pause is started. It has no part of the text, of the
  // file name or of the name expressions.
  virtual WorkerInput placeholder_input(const Request& request, const Invocation& invocation) const = 0;
  // Guesses how many bytes at the start of a text other requests will have too.
  virtual size_t likely_prefix(std::string_view text) const = 0;
  // Returns whether reading this part of a text takes long enough to be worth a snapshot.
  virtual bool is_costly(std::string_view part) const = 0;
  // These two return whether a file, or a request up to this point of its text, may ask if some file exists.
  // The compiler says yes to the program's own name.
  virtual bool may_test_for_files(std::string_view file) const = 0;
  virtual bool may_test_for_files(const Request& request, size_t prefix_bytes) const = 0;
  virtual Canary canary(const CompilerInfo& compiler) const = 0;

 protected:
  ~SnapshotRules() = default;
};

}  // namespace kcache::core
