#include "daemon/pool/job.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "common/base/text.hpp"
#include "common/os/sandbox_support.hpp"
#include "common/tools/snapshot_rules.hpp"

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

// A new snapshot searches its memory, which takes about a millisecond for each three megabytes.
constexpr milliseconds longest_wait_for_snapshot(5000);

Error out_of_memory(const Settings& settings) {
  const bool own_limit = settings.compile_memory <= settings.workers_memory;
  return over_limit("the compiler ran out of memory: this compile", settings,
                    own_limit ? &Settings::compile_memory : &Settings::workers_memory,
                    ErrorCode::out_of_memory);
}

std::string name_of_signal(int signal) {
  switch (signal) {
    case SIGABRT: return "SIGABRT";
    case SIGBUS: return "SIGBUS";
    case SIGFPE: return "SIGFPE";
    case SIGILL: return "SIGILL";
    case SIGKILL: return "SIGKILL";
    case SIGTERM: return "SIGTERM";
    case SIGTRAP: return "SIGTRAP";
    case SIGXCPU: return "SIGXCPU";
    default: return "signal " + std::to_string(signal);
  }
}

JobEnding explain_status(std::optional<int> status, const Tool& tool) {
  if (!status) return Interruption{"the workers' parent died"};
  if (WIFEXITED(*status)) {
    return Error{ErrorCode::compiler_crashed,
                 "the compiler exited with status " + std::to_string(WEXITSTATUS(*status))};
  }
  const int signal = WTERMSIG(*status);
  const std::string name = name_of_signal(signal);
  switch (signal) {
    case SIGSYS: return Error::unsupported("the compiler made a system call that workers may not");
    case SIGSEGV: return Error{ErrorCode::compiler_crashed, std::string(tool.info().crash_message)};
    case SIGABRT:
    case SIGBUS:
    case SIGFPE:
    case SIGILL:
    case SIGTRAP: return Error{ErrorCode::compiler_crashed, "the compiler crashed with " + name};
    default: return Interruption{"the worker was killed with " + name};
  }
}

Forker::Order order_for(const Settings& settings, bool may_pause) {
  return {memory_limit(settings), settings.worker_nice, may_pause};
}

Error malformed_frame() {
  return Error::unsupported("the worker sent something that makes no sense");
}

}  // namespace

Job::Job(std::shared_ptr<Toolkit> toolkit, std::shared_ptr<const Request> request, Invocation invocation,
         std::unique_ptr<Listener> listener)
    : toolkit_(std::move(toolkit)),
      request_(std::move(request)),
      invocation_(std::move(invocation)),
      listener_(std::move(listener)) {}

void Job::run(const Settings& settings, const MemoryWatch& watch) {
  const auto parent = toolkit_->parent();
  if (!parent) return listener_->ended(Interruption{parent.error().message}, {});
  auto forked = fork_worker(*parent, settings);
  if (!forked) {
    const auto cause = use_.from ? Interruption::Cause::unfit_snapshot : Interruption::Cause::accident;
    return listener_->ended(Interruption{forked.error().message, cause}, {});
  }
  Descriptor socket = std::move(forked->socket);
  worker_.emplace(*parent, use_.from, std::move(*forked));

  started_at_ = steady_clock::now();
  listener_->started();
  std::optional<JobEnding> ending = attend(std::move(socket), settings, watch);
  const auto took = std::chrono::ceil<milliseconds>(steady_clock::now() - started_at_);
  report_passed();
  // Only a snapshot that is ready can tell how its child has died.
  report_snapshot(ending ? milliseconds() : longest_wait_for_snapshot);
  if (!ending) ending = explain_death();
  if (!(*parent)->is_intact()) ending = Interruption{"the daemon's copy of the toolkit was damaged"};
  if (auto* error = std::get_if<Error>(&*ending); error != nullptr && !printed_.empty())
    error->message += ". It said: " + std::string(trimmed(request_->tool->readable(printed_)));
  // Freeing a worker's memory takes milliseconds, so the listener is told before the worker is reaped.
  has_ended_ = true;
  listener_->ended(std::move(*ending), took);
  report_snapshot(longest_wait_for_snapshot);
  // The room for a spare was measured before the new snapshot took its own share.
  if (made_ && 2 * made_->bytes() < use_.spare_bytes)
    made_->forker().prepare_spare(order_for(settings, /*may_pause=*/false));
  if (!use_.from && use_.spare_bytes > 0)
    (*parent)->forker().prepare_spare(order_for(settings, /*may_pause=*/true));
  worker_.reset();
  made_.reset();
  use_.from.reset();
}

Result<ForkedWorker> Job::fork_worker(const std::shared_ptr<WarmParent>& parent,
                                      const Settings& settings) const {
  if (use_.from && !use_.from->descends_from(parent))
    return Error{ErrorCode::io, "the snapshot's parent has died"};
  if (use_.from) return use_.from->forker().take_worker(order_for(settings, use_.pause.has_value()));
  // The warm parent's spare worker can do either, and so it is taken for a plain compile too.
  return parent->forker().take_worker(order_for(settings, use_.pause || use_.spare_bytes > 0));
}

// Only a plain compile can show that a crash is the compiler's own.
JobEnding Job::explain_death() {
  JobEnding ending = explain_status(worker_->reap(), *request_->tool);
  if (const auto* error = std::get_if<Error>(&ending); error != nullptr && !is_plain())
    return Interruption{error->message, Interruption::Cause::unfit_snapshot};
  return ending;
}

std::optional<JobEnding> Job::attend(Descriptor socket, const Settings& settings, const MemoryWatch& watch) {
  if (const auto attached = channel_.attach(std::move(socket)); !attached)
    return Interruption{attached.error().message};
  send_input();
  if (use_.from && !use_.pause && use_.from->bytes() < use_.spare_bytes)
    use_.from->forker().prepare_spare(order_for(settings, /*may_pause=*/false));
  auto last_watch = steady_clock::now();
  auto next_watch = last_watch + watch_period;
  steady_clock::duration running{};
  steady_clock::duration stopped{};
  while (channel_.receive(watch_period)) {
    if (auto ending = read_frames(settings)) return ending;
    report_passed();
    const auto now = steady_clock::now();
    if (now < next_watch || !worker_) continue;
    report_snapshot({});
    next_watch = now + watch_period / 2;
    // The time for which the daemon itself was suspended does not count.
    const auto passed = std::min<steady_clock::duration>(now - last_watch, longest_counted_gap);
    last_watch = now;
    if (worker_->is_stopped()) {
      stopped += passed;
    } else {
      running += passed;
    }
    if (stopped > longest_stop) return Interruption{"the worker was stopped by a signal"};
    if (running > settings.compile_timeout) {
      return over_limit("the compile timed out: its time", settings, &Settings::compile_timeout,
                        ErrorCode::timed_out);
    }
    if (!watch(resident_bytes(worker_->pid())))
      return Interruption{"the workers together ran short of memory", Interruption::Cause::short_of_memory};
  }
  if (channel_.closed()) return Interruption{"the compile was cancelled"};
  return std::nullopt;
}

// The worker waits for these files, so nothing else is sent before them.
void Job::supply(std::vector<ServedFile> files) {
  size_t bytes = 0;
  for (const ServedFile& file : files) bytes += file.content.size();
  if (bytes <= longest_short_frame) return channel_.send(frame(FrameType::files, files));
  channel_.send_later([files = std::move(files)] { return frame(FrameType::files, files); });
}

void Job::send_input() {
  if (!use_.from) {
    const Tool& tool = *request_->tool;
    WorkerInput input =
        is_plain() ? WorkerInput{invocation_, tool.input_for_worker(*request_), request_->name_expressions}
                   : tool.snapshot_rules()->placeholder_input(*request_, invocation_);
    input.has_real_time = has_real_time_;
    // A snapshot would hand its table of times on to later compiles.
    input.wants_phases = request_->trace && is_plain();
    channel_.send(frame(FrameType::input, input));
  }
  if (!is_plain()) send_piece(use_.start, use_.pause);
}

void Job::send_piece(size_t start, std::optional<size_t> pause) {
  const std::string_view text = request_->tool->snapshot_rules()->text(*request_);
  Piece piece{file_name(invocation_.name),
              std::string(text.substr(start, pause.value_or(text.size()) - start)),
              text.size(),
              pause.has_value(),
              {}};
  if (!pause) piece.name_expressions = request_->name_expressions;
  channel_.send(frame(FrameType::piece, piece));
}

void Job::report_passed() {
  if (!passed_.empty()) listener_->passed(std::exchange(passed_, {}));
}

void Job::report_snapshot(milliseconds timeout) {
  auto [process, fit] = worker_->take_snapshot(timeout);
  if (!process || fit == SnapshotFit::none) return;
  made_ = std::move(process);
  listener_->made_snapshot(made_, fit);
}

std::optional<JobEnding> Job::read_pause(std::string_view record) {
  const auto child = decode_record<pid_t>(record);
  if (!child || !use_.pause) return malformed_frame();
  if (!worker_->follow_pause(*child))
    return Interruption{"/proc does not show the worker's child", Interruption::Cause::unfit_snapshot};
  send_piece(*use_.pause, std::nullopt);
  report_passed();
  listener_->paused(std::chrono::ceil<milliseconds>(steady_clock::now() - started_at_));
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
    case FrameType::paused: return read_pause(record);
    case FrameType::phases: {
      const auto phases = decode_record<std::vector<Phase>>(record);
      if (!phases || phases->size() > max_phases) return malformed_frame();
      listener_->timed(*phases);
      return std::nullopt;
    }
    case FrameType::probe:
    case FrameType::passed:
    case FrameType::printed:
    case FrameType::unfit:
    case FrameType::declined: return read_text_frame(type, record, settings);
    case FrameType::input:
    case FrameType::piece:
    case FrameType::files: break;
  }
  return malformed_frame();
}

std::optional<JobEnding> Job::read_text_frame(FrameType type, std::string_view record,
                                              const Settings& settings) {
  auto text = decode_record<std::string>(record);
  if (!text || has_nul(*text)) return malformed_frame();
  if (type == FrameType::declined) return Error::unsupported(std::move(*text));
  if (type == FrameType::unfit) {
    if (is_plain()) return malformed_frame();
    return Interruption{std::move(*text), Interruption::Cause::unfit_snapshot};
  }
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
  if (type == FrameType::passed) {
    passed_.add(*text);
  } else {
    report_passed();
    listener_->probed(std::move(*text));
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
  return Error::unsupported("the compiler made a system call that workers may not: " + name);
}

}  // namespace kcache::core
