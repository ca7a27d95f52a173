#pragma once

#include <string>
#include <unordered_map>

#include "client/transport/wire.hpp"

namespace kcache::core {

// Each of these functions answers a daemon's question from this process's files, and returns the encoded
// item.
std::string answer_probes(uint64_t id, const ProbesQuestion& question);
std::string answer_fetch(uint64_t id, const FetchQuestion& question);
std::string answer_toolkit(uint64_t id, const ToolkitQuestion& question, const Request& request);

// ToolkitDigests adds the digests of a toolkit's libraries to requests, and hashes each library only once.
// One exchange with a daemon owns it, and uses it on the thread that runs the exchange.
class ToolkitDigests {
 public:
  void fill_in(Request& request);

 private:
  std::unordered_map<std::string, Observation> seen_;
};

}  // namespace kcache::core
