#include "client/cachectl/run/run_summary.hpp"

#include <map>
#include <set>

#include "client/cachectl/output/report.hpp"
#include "client/process/event.hpp"
#include "common/base/text.hpp"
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
  std::set<uint32_t> building_processes;

  void add(const Event& event) {
    switch (event.kind) {
      case Event::Kind::request: return add_request(event);
      case Event::Kind::retraction:
        // A forked child may take back the same request a second time, so the counts must stop at zero.
        requests[event.outcome] -= std::min<uint64_t>(requests[event.outcome], 1);
        saved_milliseconds -= std::min(saved_milliseconds, event.saved_ms);
        break;
      case Event::Kind::put: return add_put(event);
      case Event::Kind::note: notes.insert(printable(event.cause)); break;
      case Event::Kind::building: building_processes.insert(event.process); break;
      case Event::Kind::uncovered:
        if (!building_processes.contains(event.process)) ++uncovered[event.tool];
        break;
      case Event::Kind::slice:
      case Event::Kind::read:
      case Event::Kind::wrote: break;
    }
  }

  void add_request(const Event& event) {
    std::string word = event.code.empty() ? event.outcome : name_of(Served::local);
    if (word == name_of(Served::missed)) word = name_of(Served::compiled);
    const std::string name = printable(event.name);
    ++requests[word];
    saved_milliseconds += event.saved_ms;
    if (!event.code.empty()) ++bypasses[{event.code, printable(event.cause)}];
    if (event.is_supplied) ++supplied[event.tool][name][word];
    if (event.has_temporary_name && temporary_names++ == 0) first_temporary_name = name;
    add_difference(event);
  }

  void add_put(const Event& event) {
    // A cause for which requests have been bypassed is shown already.
    if (!event.code.empty() && !bypasses.contains({event.code, printable(event.cause)}))
      notes.insert(printable("a result of " + event.tool + " was not stored: " + event.cause));
    add_difference(event);
  }

  void add_difference(const Event& event) {
    if (event.difference.empty()) return;
    const std::string name = printable(event.name);
    const std::string what = (name.empty() ? "" : name + ", ") + "key " + event.short_key();
    differences.emplace(event.tool, what + ", in " + printable(event.difference));
  }
};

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
  print_note("  " + counted(summary.temporary_names, "miss has", "misses have") +
             " a program name that looks temporary, such as " + summary.first_temporary_name +
             ". The name is part of the key, so a run with another cannot hit. LTO-IR, internal symbols, -G "
             "and exact paths "
             "need a fixed name");
}

}  // namespace

void print_run_summary(const std::string& events, bool json) {
  Summary summary;
  for_each_event(events, [&](const Event& event) { summary.add(event); });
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

void warn_of_hidden_compiles(const std::string& events, const std::string& work) {
  struct Use {
    std::string advice;
    std::set<std::string> read;
    std::set<std::string> written;
  };
  std::map<std::pair<std::string, std::string>, Use> uses;
  for_each_event(events, [&](const Event& event) {
    if (event.kind != Event::Kind::read && event.kind != Event::Kind::wrote) return;
    Use& use = uses[{event.tool, event.name}];
    use.advice = event.cause;
    (event.kind == Event::Kind::read ? use.read : use.written).insert(event.key);
  });
  for (auto& [cache, use] : uses) {
    // A file that the job itself has written comes from a compile that kcache has seen.
    for (const std::string& file : use.written) use.read.erase(file);
    if (use.read.empty()) continue;
    print_note("warning: the " + work + " lacks " + counted(use.read.size(), "kernel", "kernels") + " that " +
               cache.first + " took from its own cache in " + cache.second + ". " + use.advice);
  }
}

}  // namespace kcache::core
