#pragma once

#include "client/compiled.hpp"

namespace kcache::core {

// How the processes under "cachectl run" tell it what they did: through files in a folder that it names
// in this variable. Both sides come from one installation, so this is not a released format.
inline constexpr const char* run_folder_variable = "KCACHE_RUN_FOLDER";

// Each line has a word, a number of milliseconds, and for some words a code and a text:
//
//   hit MS, compiled 0, joined 0   A request was served so, and saved this much.
//   local 0 CODE REASON            A request was compiled in the process.
//   undo MS WORD                   An earlier line with that word is void.
//   temporary 0 name NAME          A miss cannot hit later, as its program's name will have changed.
//   uncovered 0 COMPILER           From the preload library: a compiler ran that kcache does not cache.
inline constexpr const char* run_events_file = "/events";
// If this folder is there, it gets a RecordedRequest for each different request.
inline constexpr const char* run_requests_folder = "/requests";

struct RecordedRequest {
  bool is_link = false;
  bool fails = false;
  std::string name;
  std::string source;
  std::vector<std::vector<Header>> header_sets;
  std::vector<LinkInput> inputs;
  std::vector<std::string> options;
  std::vector<std::string> name_expressions;
  std::string arch;
  std::string driver;
  PathMode paths = PathMode::automatic;
  std::string toolkit;
  std::string directory;
};

template <typename Archive>
void fields(Archive& archive, RecordedRequest& request) {
  archive(request.is_link, request.fails, request.name, request.source, request.header_sets, request.inputs,
          request.options, request.name_expressions, request.arch, request.driver, request.paths,
          request.toolkit, request.directory);
}

// In these, an error is taken for the reason that the program's own compiler was used. Whatever fails is
// passed over.
void report_to_run(const std::string& folder, const Request& request, const Result<Compiled>& result);
void record_for_run(const std::string& folder, const Request& request, const Result<Compiled>& result);
void retract_from_run(const std::string& folder, const Compiled& compiled);

}  // namespace kcache::core
