#pragma once

#include "common/request/build_request.hpp"
#include "common/request/compiled.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// The processes under "cachectl run" tell it what they did through files in a folder, which it names in this
// variable. Both sides come from one installation, so this is not a released format.
inline constexpr const char* run_folder_variable = "KCACHE_RUN_FOLDER";

// Each line has a word, a number of milliseconds, and for some words a code and a text:
//
//   hit MS, compiled 0, joined 0   A daemon served a request in this way, which saved MS milliseconds.
//   local 0 CODE REASON            A request was compiled in the process.
//   undo MS WORD                   An earlier line with that word no longer counts.
//   temporary 0 name NAME          A miss cannot hit later, as its program's name will have changed.
//   uncovered 0 COMPILER           The preload library saw a compiler run that kcache could not reach.
//   supplied 0 WORD TOOL NAME      The line before, which has that word, was about this supplied result.
//   differs 0 TOOL TEXT            A refresh has replaced an entry that was different.
//   note 0 TOOL TEXT               The hook for Triton says why it has left some compiles alone.
//
// That hook also makes the file "triton-PID" before a process compiles through the cache. The preload library
// then does not count that process's ptxas as uncovered.
inline constexpr const char* run_events_file = "/events";
// If this folder exists, it gets one file with a RecordedRequest for each distinct request.
inline constexpr const char* run_requests_folder = "/requests";
// If this file exists, each Python reports there on the caches that libraries such as CuPy keep themselves. A
// report has five fields, each of which ends with a NUL: "read" or "wrote", the library, its folder, the
// file, and a sentence that says how to start with that cache empty.
inline constexpr const char* run_own_caches_file = "/own-caches";

struct RecordedRequest {
  // The request's `toolkit_place` is the toolkit's folder.
  Request request;
  bool fails = false;
};

// Decodes a file of the requests folder. Returns nothing if the bytes are malformed.
std::optional<RecordedRequest> decode_recorded_request(std::string_view bytes);

// These functions write to the run's folder, and ignore any failure to do so. They treat an error in `result`
// as the reason why the program's own compiler was used.
void report_to_run(const std::string& folder, const Request& request, const Result<Compiled>& result);
void report_to_run(const std::string& folder, const BuildRequest& request, const Result<Compiled>& result);
void record_for_run(const std::string& folder, const Request& request, const Result<Compiled>& result);
void retract_from_run(const std::string& folder, const Compiled& compiled);

}  // namespace kcache::core
