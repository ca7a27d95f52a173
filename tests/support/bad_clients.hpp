#pragma once

#include "tests/support/stepped_request.hpp"

namespace kcache::testing {

// Connections that misbehave for as long as this lives. They say nothing, stop inside the greeting, speak
// another protocol, never finish a request, or never read their results.
class BadClients {
 public:
  // The results of `large` are those that are not read.
  BadClients(const std::string& socket, const Request& large);

  // Whether the daemon has kept those that were only slow.
  bool are_still_connected() const;

 private:
  std::vector<Descriptor> slow_;
  std::vector<Descriptor> malformed_;
  SteppedRequest deaf_;
  std::unique_ptr<ItemStream> unfinished_;
};

}  // namespace kcache::testing
