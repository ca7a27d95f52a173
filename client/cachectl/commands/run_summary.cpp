#include "client/cachectl/commands/run_summary.hpp"

#include <map>
#include <set>
#include <sstream>

#include "client/cachectl/output/report.hpp"
#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// Counts requests by the word for how they were served, such as "hit".
using Requests = std::map<std::string, uint64_t>;

struct Summary {
  Requests requests;
  // These are the requests for supplied results once more, by tool and then by name.
  std::map<std::string, std::map<std::string, Requests>> supplied;
  std::set<std::string> notes;
  // These are the results that differ from what a refresh has replaced, each with its tool.
  std::set<std::pair<std::string, std::string>> differences;
  uint64_t saved_milliseconds = 0;
  // Counts the in-process compiles by their error code and reason.
  std::map<std::pair<std::string, std::string>, uint64_t> bypasses;
  // Counts the runs of each compiler that kcache could not reach.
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
    } else if (word == "supplied") {
      const std::string tool = text.substr(0, text.find(' '));
      const std::string name = text.substr(std::min(tool.size() + 1, text.size()));
      ++summary.supplied[tool][name][code];
    } else if (word == "differs") {
      summary.differences.emplace(code, text);
    } else if (word == "note") {
      summary.notes.insert(text);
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

Json json_of(Requests requests) {
  return {{"hits", requests["hit"]},
          {"misses", requests["compiled"]},
          {"joined", requests["joined"]},
          {"bypassed", requests["local"]}};
}

Json json_of(const Summary& summary) {
  Json bypasses = Json::array();
  for (const auto& [reason, count] : summary.bypasses)
    bypasses.push_back({{"code", reason.first}, {"message", reason.second}, {"count", count}});
  Json uncovered = Json::array();
  for (const auto& [compiler, count] : summary.uncovered)
    uncovered.push_back({{"compiler", compiler}, {"count", count}});
  Json supplied = Json::array();
  for (const auto& [tool, names] : summary.supplied) {
    for (const auto& [name, requests] : names) {
      supplied.push_back({{"tool", tool}, {"name", name}});
      supplied.back().update(json_of(requests));
    }
  }
  Json differences = Json::array();
  for (const auto& [tool, text] : summary.differences)
    differences.push_back({{"tool", tool}, {"message", text}});
  Json report = json_of(summary.requests);
  report.update({{"saved_milliseconds", summary.saved_milliseconds},
                 {"bypasses", bypasses},
                 {"uncovered", uncovered},
                 {"temporary_names", summary.temporary_names},
                 {"supplied", supplied},
                 {"differences", differences},
                 {"notes", summary.notes}});
  return report;
}

std::string text_of(Requests requests) {
  return counted(requests["hit"], "hit", "hits") + ", " + counted(requests["compiled"], "miss", "misses") +
         ", " + std::to_string(requests["joined"]) + " joined, " + std::to_string(requests["local"]) +
         " bypassed";
}

void print_supplied(const std::string& tool, const std::map<std::string, Requests>& names) {
  constexpr size_t max_shown_names = 4;
  Requests all;
  std::string shown;
  size_t count = 0;
  for (const auto& [name, requests] : names) {
    for (const auto& [word, times] : requests) all[word] += times;
    if (name.empty() || ++count > max_shown_names) continue;
    shown.append(count == 1 ? ", for " : ", ").append(name);
  }
  if (count > max_shown_names) shown += " and " + std::to_string(count - max_shown_names) + " more";
  print_note("  " + tool + ": " + text_of(all) + shown);
}

void print_requests(const Summary& summary) {
  print_note(text_of(summary.requests) + "; " +
             format_duration(std::chrono::milliseconds(summary.saved_milliseconds)) + " of compiling saved");
  for (const auto& [tool, names] : summary.supplied) print_supplied(tool, names);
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
  const Summary summary = sum_up(events);
  if (json) {
    print_json(json_of(summary), stderr);
    return;
  }
  if (!summary.requests.empty()) {
    print_requests(summary);
  } else if (summary.uncovered.empty() && summary.notes.empty()) {
    print_note(
        "no NVRTC call was seen, nor a compile by Triton, nvcc, ptxas or libNVVM. The program compiled "
        "nothing, has a warm cache of "
        "its own such as CuPy's or Triton's, has NVRTC linked in statically, could not load libkcache.so.1, "
        "or reached the toolkit through RTLD_DEEPBIND or another library's hook on dlsym");
  }
  for (const auto& [tool, text] : summary.differences)
    print_note(std::string(tool).append(": the new result differs from the stored one for ").append(text));
  for (const std::string& note : summary.notes) print_note(note);
  for (const auto& [compiler, count] : summary.uncovered) {
    std::string why = " outside the cache, as it could not load libkcache.so.1";
    if (compiler == "Triton") {
      why = " outside the cache";
      if (summary.notes.empty()) why += ", as it does in a Python that runs with -S";
    }
    print_note(
        std::string(compiler).append(" compiled ").append(counted(count, "time", "times")).append(why));
  }
}

}  // namespace kcache::core
