#pragma once

#include "client/core/cache_client.hpp"
#include "client/process/run_report.hpp"
#include "common/base/text.hpp"

// A command that compiles may itself be the job of "cachectl run", which is to count its requests and to name
// the results that a refresh has found changed.
namespace kcache::core {

inline void report_to_any_run(const Request& request, const Result<Compiled>& result) {
  if (const std::string folder = environment_value(run_folder_variable); !folder.empty())
    report_to_run(folder, request, result);
}

inline std::vector<Result<Compiled>> compile_reported(CacheClient& client, std::span<Request> requests) {
  std::vector<Result<Compiled>> results = client.compile(requests);
  for (size_t index = 0; index < requests.size(); ++index) report_to_any_run(requests[index], results[index]);
  return results;
}

}  // namespace kcache::core
