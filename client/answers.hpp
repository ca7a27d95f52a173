#pragma once

#include <string>
#include <unordered_map>

#include "client/wire.hpp"

namespace kcache::core {

// The encoded items that answer a daemon's questions, from this process's files.
std::string answer_probes(uint64_t id, const ProbesQuestion& question);
std::string answer_fetch(uint64_t id, const FetchQuestion& question);
std::string answer_toolkit(uint64_t id, const ToolkitQuestion& question, const Request& request);

// Hashes each library once, for any number of requests.
class ToolkitDigests {
 public:
  void fill_in(Request& request);

 private:
  std::unordered_map<std::string, Observation> seen_;
};

}  // namespace kcache::core
