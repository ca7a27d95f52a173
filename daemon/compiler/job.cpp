#include "daemon/compiler/job.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <sstream>

#include "common/nvjitlink.hpp"
#include "common/text.hpp"
#include "daemon/worker/call_filter.hpp"

namespace kcache::core {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr milliseconds watch_period(50);
constexpr milliseconds longest_watch(1000);
constexpr milliseconds longest_stop(2000);
// On average. It bounds the memory that a list of probes can take.
constexpr uint64_t bytes_per_probe = 256;
constexpr uint64_t longest_short_frame = 64 * kibibyte;

// How nvJitLink begins an error that it prints.
constexpr std::string_view error_mark = "@E@";

std::string without_marks(std::string text) {
  for (size_t at = 0; (at = text.find(error_mark, at)) != std::string::npos;)
    text.erase(at, error_mark.size());
  return text;
}

// Without the pages of NVRTC itself, which all workers share.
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

JobEnding explain_death(std::optional<int> status, bool is_link) {
  if (!status) return Interruption{false, "the workers' parent died"};
  if (WIFEXITED(*status)) {
    return Error{ErrorCode::compiler_crashed,
                 "the compiler exited with status " + std::to_string(WEXITSTATUS(*status))};
  }
  const int signal = WTERMSIG(*status);
  const std::string name =
      sigabbrev_np(signal) != nullptr ? "SIG" + std::string(sigabbrev_np(signal)) : "a signal";
  switch (signal) {
    case SIGSYS: return Error{ErrorCode::unsupported, "the compiler made a system call that workers may not"};
    case SIGSEGV:
      if (is_link)
        return Error{ErrorCode::compiler_crashed,
                     "nvJitLink crashed with SIGSEGV. An input that is damaged can do that"};
      return Error{
          ErrorCode::compiler_crashed,
          "the compiler crashed with SIGSEGV. Code that is nested too deeply can overflow its stack"};
    case SIGABRT:
    case SIGBUS:
    case SIGFPE:
    case SIGILL:
    case SIGTRAP: return Error{ErrorCode::compiler_crashed, "the compiler crashed with " + name};
    default: return Interruption{false, "the worker was killed with " + name};
  }
}

Error garbled() {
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
  if (parent && pch_use_ == PchUse::create) pch_->parent = *parent;
  if (parent && pch_ && pch_->parent.lock() != *parent)
    return listener_->ended({}, Interruption{false, "the workers' parent died", true}, {});
  auto worker = parent ? (*parent)->fork_worker(memory_limit(settings), settings.worker_nice,
                                                pch_ ? pch_->file.get() : -1)
                       : parent.error();
  if (!worker) return listener_->ended({}, Interruption{false, worker.error().message}, {});

  const auto start = steady_clock::now();
  listener_->started();
  std::optional<JobEnding> ending = attend(worker->pid, std::move(worker->socket), settings, watch);
  // Giving back a worker's memory takes milliseconds, so the caller hears first where it can.
  const bool died = !ending;
  if (died) ending = explain_death((*parent)->reap(worker->pid), request_->is_link());
  if (!(*parent)->is_intact()) ending = Interruption{false, "the daemon's copy of the toolkit was damaged"};
  if (auto* error = std::get_if<Error>(&*ending); error != nullptr && !printed_.empty())
    error->message += ". It said: " + std::string(trimmed(without_marks(printed_)));
  listener_->ended(std::move(absent_), std::move(*ending),
                   std::chrono::ceil<milliseconds>(steady_clock::now() - start));
  if (!died) (*parent)->reap(worker->pid);
}

std::optional<JobEnding> Job::attend(pid_t worker, Descriptor socket, const Settings& settings,
                                     const MemoryWatch& watch) {
  if (const auto attached = channel_.attach(std::move(socket)); !attached)
    return Interruption{false, attached.error().message};
  channel_.send(frame(FrameType::input, input()));
  auto watched = steady_clock::now();
  auto next_watch = watched + watch_period;
  steady_clock::duration running{};
  steady_clock::duration stopped{};
  while (channel_.receive(watch_period)) {
    if (auto ending = read_frames(settings)) return ending;
    const auto now = steady_clock::now();
    if (now < next_watch) continue;
    next_watch = now + watch_period / 2;
    // The time for which the daemon itself was suspended does not count.
    const auto passed = std::min<steady_clock::duration>(now - std::exchange(watched, now), longest_watch);
    (is_stopped(worker) ? stopped : running) += passed;
    if (stopped > longest_stop) return Interruption{false, "the worker was stopped by a signal"};
    if (running > settings.compile_timeout) {
      return over_limit("the compile timed out: its time", settings, &Settings::compile_timeout,
                        ErrorCode::timed_out);
    }
    if (!watch(resident_bytes(worker))) return Interruption{true, "the workers together ran short of memory"};
  }
  if (channel_.closed()) return Interruption{false, "the compile was cancelled"};
  return std::nullopt;
}

// The worker has run a user's input, so nothing that it sends is trusted to be well-formed.
std::optional<JobEnding> Job::read_frames(const Settings& settings) {
  while (const auto header = channel_.next_header()) {
    if (header->type == FrameType::out_of_memory) return out_of_memory(settings);
    if (header->type == FrameType::uses_time) {
      if (has_real_time_) return garbled();
      return Interruption{.reason = "it needs the time", .for_time = true};
    }
    if (header->type == FrameType::output && header->size > settings.max_result_size) {
      return over_limit("the result, of " + format_size(header->size) + ",", settings,
                        &Settings::max_result_size);
    }
    if (header->type != FrameType::output && header->size > longest_short_frame) return garbled();
    const auto record = channel_.take_record();
    if (!record) break;
    if (header->type == FrameType::denied_call) return denied(*record);
    if (header->type == FrameType::output) {
      auto output = decode_record<CompileOutput>(*record);
      if (!output) return garbled();
      if (output->status == nvrtc_out_of_memory && !request_->is_link()) return out_of_memory(settings);
      // After "Multiple definition", nvJitLink may report success for code with either of the two.
      if (output->status == nvrtc_success && printed_.starts_with(error_mark)) {
        output->status = nvjitlink_internal_error;
        output->failed_step = static_cast<uint32_t>(request_->inputs.size() + 1);
        output->cubin = output->ptx = "";
      }
      if (output->status == nvrtc_success && !printed_.empty())
        return Error{ErrorCode::unsupported, "the linker prints something"};
      output->log.insert(0, without_marks(printed_));
      output->toolkit_version.resize(std::min<size_t>(output->toolkit_version.size(), 16));
      return std::move(*output);
    }
    auto text = decode_record<std::string>(*record);
    if (!text || text->find('\0') != std::string::npos) return garbled();
    if (header->type == FrameType::declined) return Error{ErrorCode::unsupported, std::move(*text)};
    if (header->type == FrameType::printed && printed_.size() < longest_short_frame) printed_ += *text;
    if (header->type == FrameType::phases) listener_->timed(*text);
    if (header->type == FrameType::printed || header->type == FrameType::phases) continue;
    probe_bytes_ += text->size();
    if (++probes_ > settings.max_probes ||
        probe_bytes_ > longest_short_frame + bytes_per_probe * settings.max_probes) {
      return over_limit("the list of paths that the compile probes", settings, &Settings::max_probes);
    }
    if (header->type == FrameType::absent) {
      absent_.add(*text);
    } else if (header->type == FrameType::probe) {
      listener_->probed(std::exchange(absent_, {}), std::move(*text));
    } else {
      return garbled();
    }
  }
  return std::nullopt;
}

Error Job::denied(std::string_view record) const {
  const auto number = decode_record<int>(record);
  if (!number) return garbled();
  const std::string name = system_call_name(*number);
  if (toolkit_) toolkit_->note_denied_call(name);
  return {ErrorCode::unsupported, "the compiler made a system call that workers may not: " + name};
}

WorkerInput Job::input() const {
  WorkerInput input{invocation_, request_->source.text, {}, request_->name_expressions};
  for (const auto& set : request_->header_sets) {
    input.headers.insert(input.headers.end(), set->headers.begin(), set->headers.end());
  }
  input.link_inputs = request_->inputs;
  input.has_real_time = has_real_time_;
  input.pch = pch_use_;
  input.pch_bytes = pch_ ? pch_->size : 0;
  input.pch_has_files = pch_use_ == PchUse::use && pch_->has_files;
  input.wants_phases = request_->trace && !request_->is_link();
  return input;
}

}  // namespace kcache::core
