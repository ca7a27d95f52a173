#pragma once

#include <memory>
#include <optional>
#include <string>

#include "client/core/exchange.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {

// A request on a stream of its own, whose client answers only when the test lets it. So a test can
// hold a compile at a chosen file for as long as it likes: it answers no guesses. Destroying it is the
// client's death.
class SteppedRequest {
 public:
  SteppedRequest(const std::string& socket, Request request);

  // Answers until the daemon fetches a path with this ending, and leaves that unanswered.
  void run_until_fetch(const std::string& ending);

  // Answers everything.
  Result<Compiled> finish();

  // Every path that the daemon has sent in a Probes item, and how many it wanted hashed.
  const Strings& probed() const { return probed_; }
  size_t digests_asked() const { return digests_asked_; }

  ItemStream& stream() { return *stream_; }
  uint64_t id() const { return id_; }

 private:
  std::optional<Result<Compiled>> step();

  Request request_;
  std::unique_ptr<ItemStream> stream_;
  uint64_t id_;
  std::optional<FetchQuestion> unanswered_;
  Strings probed_;
  size_t digests_asked_ = 0;
};

// Takes the call to its result or its lease, without any of the library's checks.
Result<Compiled> run_call(ItemStream& stream, BuildCall& call);

// Returns a stream that the daemon takes for that user's. It needs root, and no other thread is affected.
std::unique_ptr<ItemStream> stream_as(uid_t user, const std::string& socket);

}  // namespace kcache::testing
