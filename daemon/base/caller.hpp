#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "common/base/digest.hpp"
#include "common/base/result.hpp"
#include "common/request/build_request.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/items.hpp"
#include "daemon/base/account.hpp"

namespace kcache::core {

// This identifies who is calling, as the kernel reports it.
struct Peer {
  uid_t uid = 0;
  bool administrator = false;
  // This is a hash of the caller's groups and mount namespace. With the uid, they decide which files it sees.
  uint64_t view = 0;
  // This is the scope of the secret that an administrative call has come with.
  std::optional<Digest> secret_scope = {};
};

using Question = std::variant<ResendQuestion, ProbesQuestion, FetchQuestion, ToolkitQuestion, LeaseQuestion>;

struct Answer {
  Digest key;
  Served served = Served::hit;
  std::shared_ptr<const CompileOutput> output;
  // This is the compiler's log, with this caller's paths in it.
  std::string log;
  std::vector<Output> wanted;
  std::string fitted_arch = {};
  std::vector<Span> spans = {};
  // This is set if the request only tests the daemon.
  bool is_check = false;
  // This is set for a supplied result.
  std::optional<Account> account = {};
};

// The cache sends its questions and answers to a client through this interface. Session implements it, and a
// Lookup only borrows it. It is called on the event loop, and neither method may call into the cache.
class Caller {
 public:
  virtual ~Caller() = default;
  virtual void ask(uint64_t id, Question question) = 0;
  virtual void finish(uint64_t id, const Result<Answer>& answer) = 0;
};

}  // namespace kcache::core
