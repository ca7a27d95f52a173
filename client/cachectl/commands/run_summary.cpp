#include "client/cachectl/commands/run_summary.hpp"

#include <map>
#include <sstream>

#include "client/cachectl/output/report.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

struct Summary {
  // Counts the requests by the word for how they were served, such as "hit".
  std::map<std::string, uint64_t> requests;
  uint64_t saved_milliseconds = 0;
  // Counts the in-process compiles by their error code and reason.
  std::map<std::pair<std::string, std::string>, uint64_t> bypasses;
  // Counts the runs of each compiler that kcache does not cache.
  std::map<std::string, uint64_t> uncovered;
  uint64_t temporary_names = 0;
  std::string first_temporary_name;
};

Summary sum_up(const std::string& events) {
  Summary summary;
  std::istringstream lines(events);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string word;
    uint64_t milliseconds = 0;
    std::string code;
    std::string text;
    words >> word >> milliseconds >> code >> std::ws;
    std::getline(words, text);
    if (word == "undo") {
      // A forked child may undo the same line a second time, so the counts must stop at zero.
      summary.requests[code] -= std::min<uint64_t>(summary.requests[code], 1);
      summary.saved_milliseconds -= std::min(summary.saved_milliseconds, milliseconds);
    } else if (word == "uncovered") {
      ++summary.uncovered[code];
    } else if (word == "temporary") {
      if (summary.temporary_names == 0) summary.first_temporary_name = text;
      ++summary.temporary_names;
    } else {
      ++summary.requests[word];
      summary.saved_milliseconds += milliseconds;
      if (word == "local") ++summary.bypasses[{code, text}];
    }
  }
  return summary;
}

Json json_of(Summary summary) {
  Json bypasses = Json::array();
  for (const auto& [reason, count] : summary.bypasses)
    bypasses.push_back({{"code", reason.first}, {"message", reason.second}, {"count", count}});
  Json uncovered = Json::array();
  for (const auto& [compiler, count] : summary.uncovered)
    uncovered.push_back({{"compiler", compiler}, {"count", count}});
  return {{"hits", summary.requests["hit"]},
          {"misses", summary.requests["compiled"]},
          {"joined", summary.requests["joined"]},
          {"bypassed", summary.requests["local"]},
          {"saved_milliseconds", summary.saved_milliseconds},
          {"bypasses", bypasses},
          {"uncovered", uncovered},
          {"temporary_names", summary.temporary_names}};
}

void print_requests(Summary& summary) {
  print_note(counted(summary.requests["hit"], "hit", "hits") + ", " +
             counted(summary.requests["compiled"], "miss", "misses") + ", " +
             std::to_string(summary.requests["joined"]) + " joined, " +
             std::to_string(summary.requests["local"]) + " bypassed; " +
             format_duration(std::chrono::milliseconds(summary.saved_milliseconds)) + " of compiling saved");
  for (const auto& [reason, count] : summary.bypasses)
    print_note("  " + std::to_string(count) + " bypassed: " + reason.second);
  if (summary.temporary_names == 0) return;
  print_note(
      "  " + counted(summary.temporary_names, "miss has", "misses have") +
      " a program name that looks temporary, such as " + summary.first_temporary_name +
      ". The name is part of the key, so a run with another cannot hit. KCACHE_PATHS=portable leaves it out, "
      "except for LTO-IR and for programs with internal symbols, which need a fixed name");
}

}  // namespace

void print_run_summary(const std::string& events, bool json) {
  Summary summary = sum_up(events);
  if (json) {
    print_json(json_of(summary), stderr);
    return;
  }
  if (!summary.requests.empty()) {
    print_requests(summary);
  } else if (summary.uncovered.empty()) {
    print_note(
        "no NVRTC call was seen. The program compiled nothing, has a warm cache of its own, has NVRTC linked "
        "in statically, could not load libkcache.so.1, or reached the toolkit through RTLD_DEEPBIND or "
        "another library's hook on dlsym");
  }
  for (const auto& [compiler, count] : summary.uncovered)
    print_note(compiler + " compiled " + counted(count, "time", "times") + ", and kcache does not cache it");
}

}  // namespace kcache::core
