#pragma once

#include <memory>

#include "client/process/event.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// Returns the time on the clock that all processes of a machine share.
uint64_t trace_clock_us();

// A TraceSlice times one piece of work for the summary and the trace of "cachectl run", from its construction
// until it is ended or destroyed. Outside such a run it does nothing. It ignores any failure to write, and a
// forked child does not end its parent's slices.
class TraceSlice {
 public:
  TraceSlice() = default;
  explicit TraceSlice(const Request& request);
  // This is for a result that the job itself makes.
  TraceSlice(std::string_view tool, std::string_view name);
  TraceSlice(TraceSlice&&) = default;
  TraceSlice& operator=(TraceSlice&& other) noexcept;
  ~TraceSlice();

  // Adds a span that lasts from the end of the previous one until now.
  void end_step(const char* name);
  void rename(std::string_view name);
  void set_slots(uint32_t slots);
  // Says that the caller's own compiler does the work. Such a slice need not be ended.
  void set_bypass(const Error& reason);
  // An error says why no daemon has served the request. Only the first call has an effect.
  void end(const Result<Compiled>& result);
  void end(const Compiled& compiled);

 private:
  void begin(std::string_view tool, std::string_view name, bool is_supplied);
  void write_end(const std::vector<Span>& daemon_spans = {});

  // This is null outside such a run, and once the slice has ended.
  std::unique_ptr<Event> event_;
};

}  // namespace kcache::core
