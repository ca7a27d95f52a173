#include "client/process/run_trace.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "common/base/record.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/linux_interfaces.hpp"
#include "common/request/kernel_symbols.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

template <typename Archive>
void fields(Archive& archive, Span& span) {
  archive(span.name, span.detail, span.start_us, span.duration_us);
}

template <typename Archive>
void fields(Archive& archive, TraceRecord& record) {
  archive(record.process, record.number, record.start_us, record.duration_us, record.thread,
          record.process_name, record.thread_name, record.tool, record.name, record.outcome, record.reason,
          record.key, record.has_failed, record.kernels, record.spans);
}

namespace {

constexpr size_t max_traced_text_bytes = 512;
constexpr size_t max_traced_kernels = 8;

// A static that is initialised on first use would hold a lock, which a forked child might find taken. The
// string is never freed, because programs make calls while they exit.
const std::string& trace_file() {
  static constinit std::atomic<const std::string*> known = nullptr;
  const std::string* file = known;
  if (file != nullptr) return *file;
  auto found = std::make_unique<const std::string>(environment_value(run_trace_variable));
  return known.compare_exchange_strong(file, found.get()) ? *found.release() : *file;
}

void append_to_trace(const TraceRecord& record) {
  try_append_to_file(trace_file(), encode_record(encode_record(record)));
}

std::string name_of_this_thread() {
  constexpr size_t name_bytes = 16;
  char name[name_bytes + 1] = {};
  prctl(PR_GET_NAME, name);
  return name;
}

const char* outcome_of(Served served) {
  switch (served) {
    case Served::hit: return "hit";
    case Served::compiled: return "miss";
    case Served::joined: return "joined";
    case Served::local: break;
  }
  return "bypass";
}

std::vector<std::string> first_kernels(const CompileOutput& output) {
  std::vector<std::string> names = symbols_to_show(output);
  names.resize(std::min(names.size(), max_traced_kernels));
  return names;
}

// The daemon measures its spans from the arrival of the request. They are shifted to end with the slice.
void add_daemon_spans(TraceRecord& record, const std::vector<Span>& spans) {
  uint64_t in_daemon = 0;
  for (const Span& span : spans) in_daemon = std::max(in_daemon, span.start_us + span.duration_us);
  const uint64_t shift = record.duration_us - std::min(in_daemon, record.duration_us);
  for (Span span : spans) {
    span.start_us += shift;
    record.spans.push_back(std::move(span));
  }
}

}  // namespace

std::vector<TraceRecord> decode_trace_records(std::string_view bytes) {
  std::vector<TraceRecord> records;
  for (RecordReader reader(bytes); !reader.complete();) {
    std::string encoded;
    reader(encoded);
    auto record = decode_record<TraceRecord>(encoded);
    if (!record) break;
    records.push_back(std::move(*record));
  }
  return records;
}

uint64_t trace_clock_us() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return static_cast<uint64_t>(std::chrono::floor<std::chrono::microseconds>(now).count());
}

bool is_run_traced() {
  return !trace_file().empty();
}

TraceSlice::TraceSlice(const Request& request) {
  if (!is_run_traced()) return;
  *this = TraceSlice(request.tool->info().name, request.tool->entry_name(request));
  // The guess stays if the request ends without any code.
  if (const std::string_view guess = request.tool->guess_kernel_name(request); !guess.empty())
    record_->kernels.emplace_back(guess.substr(0, max_traced_text_bytes));
}

TraceSlice::TraceSlice(std::string_view tool, std::string_view name) {
  if (!is_run_traced()) return;
  static constinit std::atomic<uint64_t> slices = 0;
  record_ = std::make_unique<TraceRecord>();
  record_->process = static_cast<uint32_t>(getpid());
  record_->number = ++slices;
  record_->start_us = trace_clock_us();
  record_->thread = static_cast<uint32_t>(thread_id());
  record_->process_name = program_invocation_short_name;
  record_->thread_name = name_of_this_thread();
  record_->tool = tool;
  rename(name);
  append_to_trace(*record_);
}

TraceSlice& TraceSlice::operator=(TraceSlice&& other) noexcept {
  record_.swap(other.record_);
  return *this;
}

TraceSlice::~TraceSlice() {
  if (!record_) return;
  try {
    if (record_->outcome.empty()) record_->outcome = "abandoned";
    record_->duration_us = trace_clock_us() - record_->start_us;
    write_end();
  } catch (const std::bad_alloc&) {
    // The trace then shows the slice as unfinished.
    return;
  }
}

void TraceSlice::end_step(const char* name) {
  if (!record_) return;
  std::vector<Span>& spans = record_->spans;
  const uint64_t start = spans.empty() ? 0 : spans.back().start_us + spans.back().duration_us;
  spans.push_back({name, "", start, trace_clock_us() - record_->start_us - start});
}

void TraceSlice::rename(std::string_view name) {
  if (record_) record_->name = name.substr(0, max_traced_text_bytes);
}

void TraceSlice::set_bypass(const Error& reason) {
  if (!record_) return;
  record_->outcome = outcome_of(Served::local);
  record_->reason = reason.message.substr(0, max_traced_text_bytes);
}

void TraceSlice::end(const Result<Compiled>& result) {
  if (!record_) return;
  if (result) return end(*result);
  record_->duration_us = trace_clock_us() - record_->start_us;
  record_->outcome = "not served";
  record_->reason = result.error().message.substr(0, max_traced_text_bytes);
  write_end();
}

void TraceSlice::end(const Compiled& compiled) {
  if (!record_) return;
  record_->duration_us = trace_clock_us() - record_->start_us;
  record_->outcome = outcome_of(compiled.served);
  if (compiled.bypass) set_bypass(*compiled.bypass);
  if (compiled.key) record_->key = compiled.key->hex();
  record_->has_failed = compiled.output.status != status_success;
  if (!record_->has_failed) record_->kernels = first_kernels(compiled.output);
  add_daemon_spans(*record_, compiled.spans);
  write_end();
}

void TraceSlice::write_end() {
  const std::unique_ptr<TraceRecord> record = std::move(record_);
  if (record->process == static_cast<uint32_t>(getpid())) append_to_trace(*record);
}

}  // namespace kcache::core
