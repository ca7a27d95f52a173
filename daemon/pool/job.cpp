#include "daemon/pool/job.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>

#include "common/base/text.hpp"
#include "common/os/sandbox_support.hpp"

namespace kcache::core {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr milliseconds watch_period(50);
// A longer gap between two checks of a worker means that the daemon itself was suspended.
constexpr milliseconds longest_counted_gap(1000);
// A worker may be stopped by a signal for this long in total.
constexpr milliseconds longest_stop(2000);
// The paths of a compile's probes may be this long on average. That bounds the memory that their list can
// take.
constexpr uint64_t bytes_per_probe = 256;
// This limits every frame but the output.
constexpr uint64_t longest_short_frame = 64 * kibibyte;

// Returns the worker's resident bytes without the pages of the compiler itself, which all workers share.
uint64_t resident_bytes(pid_t worker) {
  const auto statm = read_file("/proc/" + std::to_string(worker) + "/statm");
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  if (statm) std::istringstream(*statm) >> mapped >> resident >> shared;
  return (resident - std::min(shared, resident)) * static_cast<uint64_t>(getpagesize());
}

bool is_stopped(pid_t worker) {
  const auto stat = read_file("/proc/" + std::to_string(worker) + "/stat");
  return stat && contains(*stat, ") T ");
}

Error out_of_memory(const Settings& settings) {
  const bool own_limit = settings.compile_memory <= settings.workers_memory;
  return over_limit("the compiler ran out of memory: this compile", settings,
                    own_limit ? &Settings::compile_memory : &Settings::workers_memory,
                    ErrorCode::out_of_memory);
}

JobEnding explain_death(std::optional<int> status, const Tool& tool) {
  if (!status) return Interruption{"the workers' parent died"};
  if (WIFEXITED(*status)) {
    return Error{ErrorCode::compiler_crashed,
                 "the compiler exited with status " + std::to_string(WEXITSTATUS(*status))};
  }
  const int signal = WTERMSIG(*status);
  const std::string name =
      sigabbrev_np(signal) != nullptr ? "SIG" + std::string(sigabbrev_np(signal)) : "a signal";
  switch (signal) {
    case SIGSYS: return Error{ErrorCode::unsupported, "the compiler made a system call that workers may not"};
    case SIGSEGV: return Error{ErrorCode::compiler_crashed, std::string(tool.info().crash_message)};
    case SIGABRT:
    case SIGBUS:
    case SIGFPE:
    case SIGILL:
    case SIGTRAP: return Error{ErrorCode::compiler_crashed, "the compiler crashed with " + name};
    default: return Interruption{"the worker was killed with " + name};
  }
}

Error malformed_frame() {
  return {ErrorCode::unsupported, "the worker sent something that makes no sense"};
}

}  // namespace

uint64_t memory_limit(const Settings& settings) {
  return std::min(settings.compile_memory, settings.workers_memory);
}

Job::Job(std::shared_ptr<Toolkit> toolkit, std::shared_ptr<const Request> request, Invocation invocation,
         std::unique_ptr<Listener> listener)
    : toolkit_(std::move(toolkit)),
      request_(std::move(request)),
      invocation_(std::move(invocation)),
      listener_(std::move(listener)) {}

void Job::run(const Settings& settings, const MemoryWatch& watch) {
  const auto parent = toolkit_->parent();
  if (!parent) return listener_->ended({}, Interruption{parent.error().message}, {});
  if (pch_use_ == PchUse::create) pch_->parent = *parent;
  if (pch_ && pch_->parent.lock() != *parent)
    return listener_->ended({}, Interruption{"the workers' parent died", Interruption::Cause::unfit_pch}, {});
  const int pch_descriptor = pch_ ? pch_->file.get() : -1;
  auto worker = (*parent)->fork_worker(memory_limit(settings), settings.worker_nice, pch_descriptor);
  if (!worker) return listener_->ended({}, Interruption{worker.error().message}, {});

  const auto start = steady_clock::now();
  listener_->started();
  std::optional<JobEnding> ending = attend(worker->pid, std::move(worker->socket), settings, watch);
  // Freeing a worker's memory takes milliseconds, so the listener is told before the worker is reaped. A
  // worker that has died is reaped first, because its wait status decides the ending.
  const bool died = !ending;
  if (died) ending = explain_death((*parent)->reap(worker->pid), *request_->tool);
  if (!(*parent)->is_intact()) ending = Interruption{"the daemon's copy of the toolkit was damaged"};
  if (auto* error = std::get_if<Error>(&*ending); error != nullptr && !printed_.empty())
    error->message += ". It said: " + std::string(trimmed(request_->tool->readable(printed_)));
  listener_->ended(std::move(absent_), std::move(*ending),
                   std::chrono::ceil<milliseconds>(steady_clock::now() - start));
  if (!died) (*parent)->reap(worker->pid);
}

std::optional<JobEnding> Job::attend(pid_t worker, Descriptor socket, const Settings& settings,
                                     const MemoryWatch& watch) {
  if (const auto attached = channel_.attach(std::move(socket)); !attached)
    return Interruption{attached.error().message};
  channel_.send(frame(FrameType::input, input()));
  auto last_watch = steady_clock::now();
  auto next_watch = last_watch + watch_period;
  steady_clock::duration running{};
  steady_clock::duration stopped{};
  while (channel_.receive(watch_period)) {
    if (auto ending = read_frames(settings)) return ending;
    const auto now = steady_clock::now();
    if (now < next_watch) continue;
    next_watch = now + watch_period / 2;
    // The time for which the daemon itself was suspended does not count.
    const auto passed = std::min<steady_clock::duration>(now - last_watch, longest_counted_gap);
    last_watch = now;
    if (is_stopped(worker)) {
      stopped += passed;
    } else {
      running += passed;
    }
    if (stopped > longest_stop) return Interruption{"the worker was stopped by a signal"};
    if (running > settings.compile_timeout) {
      return over_limit("the compile timed out: its time", settings, &Settings::compile_timeout,
                        ErrorCode::timed_out);
    }
    if (!watch(resident_bytes(worker)))
      return Interruption{"the workers together ran short of memory", Interruption::Cause::short_of_memory};
  }
  if (channel_.closed()) return Interruption{"the compile was cancelled"};
  return std::nullopt;
}

// The worker has run a user's input, so nothing that it sends is trusted to be well-formed.
std::optional<JobEnding> Job::read_frames(const Settings& settings) {
  while (const auto header = channel_.next_header()) {
    if (header->type == FrameType::output && header->size > settings.max_result_size) {
      return over_limit("the result, of " + format_size(header->size) + ",", settings,
                        &Settings::max_result_size);
    }
    if (header->type != FrameType::output && header->size > longest_short_frame) return malformed_frame();
    const auto record = channel_.take_record();
    if (!record) break;
    if (auto ending = read_frame(header->type, *record, settings)) return ending;
  }
  return std::nullopt;
}

// Returns an ending if the frame is the worker's last.
std::optional<JobEnding> Job::read_frame(FrameType type, std::string_view record, const Settings& settings) {
  switch (type) {
    case FrameType::output: return read_output(record, settings);
    case FrameType::out_of_memory: return out_of_memory(settings);
    case FrameType::denied_call: return read_denied_call(record);
    case FrameType::uses_time:
      if (has_real_time_) return malformed_frame();
      return Interruption{"it needs the time", Interruption::Cause::needs_time};
    case FrameType::phases: {
      const auto phases = decode_record<std::vector<Phase>>(record);
      if (!phases || phases->size() > max_phases) return malformed_frame();
      listener_->timed(*phases);
      return std::nullopt;
    }
    case FrameType::probe:
    case FrameType::absent:
    case FrameType::printed:
    case FrameType::declined: return read_text_frame(type, record, settings);
    case FrameType::input:
    case FrameType::file: break;
  }
  return malformed_frame();
}

std::optional<JobEnding> Job::read_text_frame(FrameType type, std::string_view record,
                                              const Settings& settings) {
  auto text = decode_record<std::string>(record);
  if (!text || has_nul(*text)) return malformed_frame();
  if (type == FrameType::declined) return Error{ErrorCode::unsupported, std::move(*text)};
  if (type == FrameType::printed) {
    if (printed_.size() < longest_short_frame) printed_ += *text;
    return std::nullopt;
  }
  ++probes_;
  probe_bytes_ += text->size();
  const uint64_t max_probe_bytes = longest_short_frame + bytes_per_probe * settings.max_probes;
  if (probes_ > settings.max_probes || probe_bytes_ > max_probe_bytes) {
    return over_limit("the list of paths that the compile probes", settings, &Settings::max_probes);
  }
  if (type == FrameType::absent) {
    absent_.add(*text);
  } else {
    listener_->probed(std::exchange(absent_, {}), std::move(*text));
  }
  return std::nullopt;
}

JobEnding Job::read_output(std::string_view record, const Settings& settings) const {
  auto output = decode_output(record);
  if (!output) return malformed_frame();
  if (const auto finished = request_->tool->finish_output(*request_, printed_, *output); !finished) {
    if (finished.error().code == ErrorCode::out_of_memory) return out_of_memory(settings);
    return finished.error();
  }
  constexpr size_t longest_version = 16;
  output->toolkit_version = output->toolkit_version.substr(0, longest_version);
  return std::move(*output);
}

Error Job::read_denied_call(std::string_view record) const {
  const auto number = decode_record<int>(record);
  if (!number) return malformed_frame();
  const std::string name = system_call_name(*number);
  if (toolkit_) toolkit_->note_denied_call(name);
  return {ErrorCode::unsupported, "the compiler made a system call that workers may not: " + name};
}

WorkerInput Job::input() const {
  WorkerInput input{invocation_, request_->tool->input_for_worker(*request_), request_->name_expressions};
  input.has_real_time = has_real_time_;
  input.pch = pch_use_;
  input.pch_bytes = pch_ ? pch_->size : 0;
  input.pch_has_files = pch_use_ == PchUse::use && pch_->has_files;
  input.wants_phases = request_->trace;
  return input;
}

}  // namespace kcache::core
