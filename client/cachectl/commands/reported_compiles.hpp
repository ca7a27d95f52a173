#pragma once

#include "client/core/cache_client.hpp"
#include "client/process/event.hpp"

// A command that compiles may itself be the job of "cachectl run", which is to count its requests and to name
// the results that a refresh has found changed.
namespace kcache::core {

inline void report_to_any_run(const Request& request, const Result<Compiled>& result) {
  Event event = Event::of(result);
  event.set_request(request, result);
  report_to_run(std::move(event));
}

inline std::vector<Result<Compiled>> compile_reported(CacheClient& client, std::span<Request> requests) {
  std::vector<Result<Compiled>> results = client.compile(requests);
  for (size_t index = 0; index < requests.size(); ++index) report_to_any_run(requests[index], results[index]);
  return results;
}

}  // namespace kcache::core
