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
  // This is zero if the process is not in the daemon's PID namespace.
  pid_t pid = 0;
};

using Question = std::variant<ResendQuestion, ProbesQuestion, FetchQuestion, ToolkitQuestion, LeaseQuestion>;

struct Answer {
  // An answer to AddToolkit has no outputs. Neither that, nor a check, nor a put is a hit or a miss.
  bool is_counted() const { return account || (!wanted.empty() && !is_check); }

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
  // This is set for a hit or a miss of a supplied result.
  std::optional<Account> account = {};
  // This is set if the request is part of a refresh. It is empty unless the replaced entry was different.
  std::optional<std::string> difference = {};
  std::vector<std::string> labels = {};
};

// These are the things for which a request holds memory besides its own text: an open question, the probe
// lists that it searches, and what its compile has probed.
enum class Holding { question, lists, probes };

// The cache sends its questions and answers to a client through this interface. Session implements it, and a
// Lookup only borrows it. It is called on the event loop, and no method may call into the cache.
class Caller {
 public:
  virtual ~Caller() = default;
  virtual void ask(uint64_t id, Question question) = 0;
  // Says how much memory the request now needs for one thing, before that is allocated. If the user's quota
  // does not allow it, the Caller soon cancels the request and answers it with the error that it returns
  // here.
  virtual Result<> hold(uint64_t id, Holding what, uint64_t bytes) = 0;
  // Counts the probe lists that the request is given against the user's quota, once for all of their requests
  // that have the same object. Returns false if the quota does not allow it, and the request then goes on.
  virtual bool try_hold_lists(uint64_t id, const void* lists, uint64_t bytes) = 0;
  virtual void finish(uint64_t id, const Result<Answer>& answer) = 0;
};

}  // namespace kcache::core
