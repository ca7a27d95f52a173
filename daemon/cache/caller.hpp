#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "common/compile_output.hpp"
#include "common/digest.hpp"
#include "common/items.hpp"
#include "common/result.hpp"

namespace kcache::core {

// Who is calling, as the kernel tells it.
struct Peer {
  uid_t uid = 0;
  bool administrator = false;
  // Stands for its groups and mount namespace: with the uid, all that decides which files it sees.
  uint64_t view = 0;
};

using Question = std::variant<ResendQuestion, ProbesQuestion, FetchQuestion, ToolkitQuestion>;

struct Answer {
  Digest key;
  Served served = Served::hit;
  std::shared_ptr<const CompileOutput> output;
  // With this caller's paths.
  std::string log;
  std::vector<Output> wanted;
  std::string fitted_arch = {};
  std::vector<Span> spans = {};
  // It answers a request that only tests the daemon.
  bool is_check = false;
};

// The way back to a client, which the service implements. Neither call may call into the cache.
class Caller {
 public:
  virtual ~Caller() = default;
  virtual void ask(uint64_t id, Question question) = 0;
  virtual void finish(uint64_t id, const Result<Answer>& answer) = 0;
};

}  // namespace kcache::core
