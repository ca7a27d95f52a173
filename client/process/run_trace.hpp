#pragma once

#include <memory>

#include "common/request/compiled.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// "cachectl run --trace" names a file in this variable, to which its processes append TraceRecords. Each is
// encoded, and then written as one string of a record. Both sides come from one installation, so this is not
// a released format.
inline constexpr const char* run_trace_variable = "KCACHE_RUN_TRACE";

// A slice is written twice, when it begins and when it ends. The trace therefore also has the work of a
// process that is killed.
struct TraceRecord {
  // These three are the same in both records of a slice, and tell it from all others.
  uint32_t process = 0;
  uint64_t number = 0;
  uint64_t start_us = 0;

  uint64_t duration_us = 0;
  uint32_t thread = 0;
  std::string process_name;
  std::string thread_name;
  std::string tool;
  std::string name;
  // This is a word such as "hit". It is empty in the first record.
  std::string outcome;
  std::string reason;
  std::string key;
  bool has_failed = false;
  std::vector<std::string> kernels;
  // The spans count from the start of the slice.
  std::vector<Span> spans;
};

// Returns the records in the order in which they were written, up to the first that is not whole.
std::vector<TraceRecord> decode_trace_records(std::string_view bytes);

// Returns the time on the clock that all processes of a machine share.
uint64_t trace_clock_us();

// Returns whether this process runs under "cachectl run --trace". The environment is read only once.
bool is_run_traced();

// A TraceSlice times one piece of work for "cachectl run --trace", from its construction until it is ended or
// destroyed. Outside such a run it does nothing. It ignores any failure to write, and a forked child does not
// end its parent's slices. The code that does the work owns it, and one thread uses it at a time.
class TraceSlice {
 public:
  TraceSlice() = default;
  explicit TraceSlice(const Request& request);
  TraceSlice(std::string_view tool, std::string_view name);
  TraceSlice(TraceSlice&&) = default;
  TraceSlice& operator=(TraceSlice&& other) noexcept;
  ~TraceSlice();

  // Adds a span that lasts from the end of the previous one until now.
  void end_step(const char* name);
  void rename(std::string_view name);
  // Says that the caller's own compiler does the work. Such a slice need not be ended.
  void set_bypass(const Error& reason);
  // An error says why no daemon has served the request. Only the first call has an effect.
  void end(const Result<Compiled>& result);
  void end(const Compiled& compiled);

 private:
  void write_end();

  // This is null outside a traced run, and once the slice has ended.
  std::unique_ptr<TraceRecord> record_;
};

}  // namespace kcache::core
