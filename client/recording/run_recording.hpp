#pragma once

#include "common/request/compiled.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// If the folder of a "cachectl run" has this one, it gets a file for each distinct request, and one for each
// set of in-memory headers. Both sides come from one installation, so this is not a released format.
inline constexpr const char* run_requests_folder = "/requests";

struct RecordedRequest {
  // The request's `toolkit_place` is the toolkit's folder.
  Request request;
  bool fails = false;
  // The request has all its in-memory headers, but its client has left out the unused ones.
  bool only_used_headers = false;
};

struct Recording {
  // Those that have the same in-memory headers share one copy of them.
  std::vector<RecordedRequest> requests;
  // This is false if a request could not be written, as on a full disk, or cannot be read.
  bool is_whole = true;
};

Recording read_recording(const std::string& requests_folder);

// Adds the request to the run's recording, if there is one.
void record_for_run(const Request& request, const Result<Compiled>& result);

}  // namespace kcache::core
