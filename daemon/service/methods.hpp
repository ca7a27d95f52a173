#pragma once

#include <functional>
#include <map>
#include <string>

#include "daemon/admin/purger.hpp"
#include "daemon/admin/transfers.hpp"

namespace kcache::core {

// A call that answers each request with one response. It knows nothing of gRPC: a MethodCall runs it. The
// Server owns all methods.
struct Method {
  // This takes an encoded request and returns an encoded response.
  std::function<Result<std::string>(const Peer& peer, const std::string& request)> answer;
  // A method that may wait runs on the administration threads. The others run on the event loop.
  bool blocks = false;
  bool is_stream = false;
};

// The key is the method's path, as in "/kcache.v1.Admin/Ping".
using Methods = std::map<std::string, Method, std::less<>>;

// Makes a Method that decodes and encodes messages for `handle`, which takes a Peer and a Request, and
// returns a message or a Result of one.
template <typename Request, typename Handler>
Method method(bool blocks, Handler handle) {
  const auto answer = [handle](const Peer& peer, const std::string& bytes) -> Result<std::string> {
    Request request;
    if (!request.ParseFromString(bytes))
      return Error{ErrorCode::invalid_argument, "the request is malformed"};
    const auto response = handle(peer, request);
    if constexpr (requires { response.error(); }) {
      if (!response) return response.error();
      return response->SerializeAsString();
    } else {
      return response.SerializeAsString();
    }
  };
  return {answer, blocks};
}

// Adds the methods that use the store. All of them block.
void add_store_methods(Methods& methods, Administration& administration, const Purger& purger,
                       Transfers& transfers);

}  // namespace kcache::core
