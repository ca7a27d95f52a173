#pragma once

#include "common/request/compiled.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// If the folder of a "cachectl run" has this one, it gets a file with a RecordedRequest for each distinct
// request. Both sides come from one installation, so this is not a released format.
inline constexpr const char* run_requests_folder = "/requests";

struct RecordedRequest {
  // The request's `toolkit_place` is the toolkit's folder.
  Request request;
  bool fails = false;
  // The request has all its in-memory headers, but its client has left out the unused ones.
  bool only_used_headers = false;
};

// Decodes a file of the requests folder. Returns nothing if the bytes are malformed.
std::optional<RecordedRequest> decode_recorded_request(std::string_view bytes);

// Adds the request to the run's recording, if there is one. It ignores any failure to write.
void record_for_run(const Request& request, const Result<Compiled>& result);

}  // namespace kcache::core
