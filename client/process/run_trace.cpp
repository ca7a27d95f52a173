#include "client/process/run_trace.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "common/os/linux_interfaces.hpp"
#include "common/request/kernel_symbols.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

namespace {

constexpr size_t max_guess_bytes = 512;
constexpr size_t max_traced_kernels = 8;

std::string name_of_this_thread() {
  constexpr size_t name_bytes = 16;
  char name[name_bytes + 1] = {};
  prctl(PR_GET_NAME, name);
  return name;
}

std::vector<std::string> first_kernels(const CompileOutput& output) {
  std::vector<std::string> names = symbols_to_show(output);
  names.resize(std::min(names.size(), max_traced_kernels));
  return names;
}

// The daemon measures its spans from the arrival of the request. They are shifted to end with the slice.
void add_daemon_spans(Event& slice, const std::vector<Span>& spans) {
  uint64_t in_daemon = 0;
  for (const Span& span : spans) in_daemon = std::max(in_daemon, span.start_us + span.duration_us);
  const uint64_t shift = slice.duration_us - std::min(in_daemon, slice.duration_us);
  for (Span span : spans) {
    span.start_us += shift;
    slice.spans.push_back(std::move(span));
  }
}

}  // namespace

uint64_t trace_clock_us() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<uint64_t>(std::chrono::floor<std::chrono::microseconds>(now).count());
}

TraceSlice::TraceSlice(const Request& request) {
  if (run_folder().empty()) return;
  begin(request.tool->info().name, request.tool->entry_name(request), /*is_supplied=*/false);
  if (!is_run_traced()) return;
  // The guess stays if the request ends without any code.
  if (const std::string_view guess = request.tool->guess_kernel_name(request); !guess.empty())
    event_->kernels.emplace_back(guess.substr(0, max_guess_bytes));
}

TraceSlice::TraceSlice(std::string_view tool, std::string_view name) {
  if (!run_folder().empty()) begin(tool, name, /*is_supplied=*/true);
}

void TraceSlice::begin(std::string_view tool, std::string_view name, bool is_supplied) {
  static constinit std::atomic<uint64_t> slices = 0;
  event_ = std::make_unique<Event>();
  event_->kind = Event::Kind::slice;
  event_->process = static_cast<uint32_t>(getpid());
  event_->number = ++slices;
  event_->start_us = trace_clock_us();
  event_->thread = static_cast<uint32_t>(thread_id());
  event_->tool = tool;
  event_->is_supplied = is_supplied;
  if (!is_run_traced()) return;
  event_->process_name = program_invocation_short_name;
  event_->thread_name = name_of_this_thread();
  rename(name);
  report_to_run(*event_);
}

TraceSlice& TraceSlice::operator=(TraceSlice&& other) noexcept {
  event_.swap(other.event_);
  return *this;
}

TraceSlice::~TraceSlice() {
  if (!event_) return;
  try {
    if (event_->outcome.empty()) event_->outcome = "abandoned";
    write_end();
  } catch (const std::bad_alloc&) {
    // The trace then shows the slice as unfinished.
    return;
  }
}

void TraceSlice::end_step(const char* name) {
  if (!event_) return;
  std::vector<Span>& spans = event_->spans;
  const uint64_t start = spans.empty() ? 0 : spans.back().start_us + spans.back().duration_us;
  spans.push_back({name, "", start, trace_clock_us() - event_->start_us - start});
}

void TraceSlice::rename(std::string_view name) {
  if (event_) event_->name = name;
}

void TraceSlice::set_slots(uint32_t slots) {
  if (event_) event_->slots = slots;
}

void TraceSlice::set_bypass(const Error& reason) {
  if (!event_) return;
  event_->set_outcome(reason);
  event_->outcome = name_of(Served::local);
}

void TraceSlice::end(const Result<Compiled>& result) {
  if (!event_) return;
  if (result) return end(*result);
  event_->set_outcome(result.error());
  write_end();
}

void TraceSlice::end(const Compiled& compiled) {
  if (!event_) return;
  event_->set_outcome(compiled);
  if (!event_->has_failed && is_run_traced()) event_->kernels = first_kernels(compiled.output);
  write_end(compiled.spans);
}

void TraceSlice::write_end(const std::vector<Span>& daemon_spans) {
  const std::unique_ptr<Event> event = std::move(event_);
  event->duration_us = trace_clock_us() - event->start_us;
  add_daemon_spans(*event, daemon_spans);
  if (event->process == static_cast<uint32_t>(getpid())) report_to_run(std::move(*event));
}

}  // namespace kcache::core
