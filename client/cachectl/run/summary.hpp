#pragma once

#include <map>
#include <set>

#include "client/cachectl/run/clock_estimate.hpp"
#include "client/process/event.hpp"

namespace kcache::core {

struct RequestCounts {
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t joined = 0;
  uint64_t bypassed = 0;

  RequestCounts& operator+=(const RequestCounts& other);
};

// What the events of one run add up to. All text in it is safe to print.
struct Summary {
  struct OfTool {
    RequestCounts counts;
    // Only supplied results are counted by their name too.
    std::map<std::string, RequestCounts> names;
    std::map<std::string, std::string> names_by_key;
    std::vector<Wait> waits;
    // These are the keys of the entries that the misses have left.
    std::set<std::string> new_keys;
  };

  // `events` is the content of the run's file of events.
  explicit Summary(std::string_view events);

  RequestCounts counts() const;
  uint64_t waited_milliseconds() const;
  uint64_t saved_milliseconds() const;

  std::map<std::string, OfTool> tools;
  // These have compiled, or have waited for another's compile.
  std::set<std::string> cold_tools;
  // These frameworks may have compiled without being seen.
  std::set<std::string> unwatched_tools;
  std::set<std::string> notes;
  // These are the results that differ from what a refresh has replaced, each with its tool.
  std::set<std::pair<std::string, std::string>> differences;
  // Counts the in-process compiles by their error code and reason.
  std::map<std::pair<std::string, std::string>, uint64_t> bypasses;
  // Counts the runs of each compiler that kcache could not reach.
  std::map<std::string, uint64_t> uncovered;
  // Counts the compiles of each program or library that has NVRTC linked in.
  std::map<std::string, uint64_t> static_compilers;
  uint64_t temporary_names = 0;
  std::string first_temporary_name;
  bool is_refresh = false;

 private:
  void add(const Event& event);
  void add_request(const Event& event);
  void add_retraction(const Event& event);
  void add_amendment(const Event& event);
  void add_put(const Event& event);
  void add_difference(const Event& event);
  void add_wait(const Event& event);
  Wait* last_wait_of_thread(const Event& event);
  std::vector<Wait> all_waits() const;

  std::set<uint32_t> building_processes_;
  // The daemon's hit has saved nothing if the real compiler had to run after all.
  std::map<std::string, int64_t> hits_by_key_;
};

}  // namespace kcache::core
