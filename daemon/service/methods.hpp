#pragma once

#include <functional>
#include <map>
#include <string>

#include "daemon/service/transfers.hpp"

namespace kcache::core {

// A call that answers each request with one response, apart from gRPC.
struct Method {
  // With encoded messages.
  std::function<Result<std::string>(const Peer& peer, const std::string& request)> answer;
  // It may wait, and so is not for the event loop.
  bool blocks = false;
  bool is_stream = false;
  // Its answer is the same for every caller.
  bool is_anonymous = false;
};

// By path, as in "/kcache.v1.Admin/Ping".
using Methods = std::map<std::string, Method, std::less<>>;

// `handle` takes a Peer and a Request, and returns a message or a Result of one.
template <typename Request, typename Handler>
Method method(bool blocks, Handler handle) {
  const auto answer = [handle](const Peer& peer, const std::string& bytes) -> Result<std::string> {
    Request request;
    if (!request.ParseFromString(bytes))
      return Error{ErrorCode::invalid_argument, "the request is malformed"};
    const auto response = handle(peer, request);
    if constexpr (requires { response.error(); }) {
      return response ? Result<std::string>(response->SerializeAsString()) : response.error();
    } else {
      return response.SerializeAsString();
    }
  };
  return {answer, blocks};
}

// Those that go through the store.
void add_store_methods(Methods& methods, Administration& administration, Transfers& transfers);

}  // namespace kcache::core
