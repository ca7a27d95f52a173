#pragma once

#include <functional>

#include "common/request/compiled.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// "cachectl run" names a folder in this variable, and its processes append their events to one file there.
inline constexpr const char* run_folder_variable = "KCACHE_RUN_FOLDER";
inline constexpr const char* run_events_file = "/events";
// The run wants the details of slices only if this is switched on.
inline constexpr const char* run_trace_variable = "KCACHE_RUN_TRACE";

// An Event is one thing that a process has done. The process's counters, its log, and the summary and the
// trace of "cachectl run" are all views of events.
//
// In the file, each field is a NUL and then "member=value". "kind" begins an event, and empty fields are left
// out. So the preload library and the Python hooks need no encoder, and a write that is cut short spoils no
// other event. Both sides come from one installation, so this is not a released format.
struct Event {
  enum class Kind {
    // A request has ended, and counts.
    request,
    // An earlier request with this outcome has not saved the compile after all, and no longer counts.
    retraction,
    // A hook tells more of its thread's last hit: for how long it has loaded the result, and unless they are
    // zero, `slots` and a better figure for `saved_ms`.
    amendment,
    // A piece of work has ended. A traced run also gets it when it begins, so that the trace has the work of
    // a process that is killed. `process`, `number` and `start_us` are the same in both, and tell it from all
    // others.
    slice,
    // A hook gives the cause why it has left some of its framework's work alone.
    note,
    // A framework compiles something, whether or not a request or a put shows that too.
    compiling,
    // A hook could not be applied, and nothing else would see its framework compile.
    unwatched,
    // From now on, the compilers that `process` starts work for a hook.
    building,
    // A compiler has run outside the cache, unless its parent, which `process` may name, is building.
    uncovered,
    // A library has used the file `key` of its own cache in the folder `name`. `cause` says how to start with
    // that cache empty.
    read,
    wrote,
    // A supplied result has been put. That is neither a hit nor a miss, as the get before it has counted. Its
    // times are those of the build.
    put,
    // The program or library `name` has called ctime(). If it has NVRTC linked in, that was a compile.
    asked_for_date,
  };
  // This is the outcome if there is only an error. The others are the names of Served, and "abandoned".
  static constexpr std::string_view not_served = "not served";

  // Returns the event of a request that has ended. An error counts as a failure.
  static Event of(const Result<Compiled>& result);
  void set_outcome(const Compiled& compiled);
  void set_outcome(const Error& error);
  // Adds what the counters do not need.
  void set_request(const Request& request, const Result<Compiled>& result);
  // Returns as much of the key as people are shown.
  std::string short_key() const;

  Kind kind = Kind::request;
  std::string tool;
  std::string name;
  std::string key;
  std::string outcome;
  // If no daemon has served the request, these are the name of an ErrorCode and its message.
  std::string code;
  std::string cause;
  // This says how a refresh's result differs from the one that it has replaced.
  std::string difference;
  bool has_failed = false;
  bool is_supplied = false;
  // A get compiles nothing, whatever its outcome. The framework may not even want what it has asked for.
  bool is_get = false;
  // The miss cannot hit later, as its name will have changed.
  bool has_temporary_name = false;
  uint64_t saved_ms = 0;
  // So many compiles like this hit's would have run at once, in a build or in a pool. Zero is for unknown.
  uint32_t slots = 0;

  uint32_t process = 0;
  uint64_t number = 0;
  uint64_t start_us = 0;
  uint64_t duration_us = 0;
  uint32_t thread = 0;
  std::string process_name;
  std::string thread_name;
  std::vector<std::string> kernels;
  // The spans count from `start_us`.
  std::vector<Span> spans;
};

// These read the environment only once. The folder is empty unless a "cachectl run" wants events.
const std::string& run_folder();
bool is_run_traced();

// Appends the event to the file of the run, if there is one. It ignores any failure to write.
void report_to_run(Event event);

// Passes on each event in the bytes of such a file, in the order in which they were written.
void for_each_event(std::string_view bytes, const std::function<void(Event&)>& take);

}  // namespace kcache::core
