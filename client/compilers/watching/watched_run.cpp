#include "client/compilers/watching/watched_run.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "client/compilers/watching/leftover_keeper.hpp"
#include "client/compilers/watching/streams.hpp"
#include "client/compilers/watching/watchable.hpp"
#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/units.hpp"
#include "common/os/shared_library.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_printed_bytes = 64 * mebibyte;

// Holds the descriptors of one run. The main thread starts and awaits the compiler, and a second thread calls
// watch(), which alone uses `run` until it has returned.
class RunWatch {
 public:
  RunWatch(const Command& command, FinishedRun& run, TemporaryFolder folder)
      : command_(command), run_(run), keeper_(std::move(folder)) {}

  Result<> open() {
    for (StreamPipe& pipe : pipes_) {
      if (auto opened = pipe.open(); !opened) return opened;
    }
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
      return system_failure("cannot make a socket", errno);
    own_end_ = Descriptor(ends[0]);
    child_end_ = Descriptor(ends[1]);
    has_exited_ = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (!has_exited_) return system_failure("cannot make an event", errno);
    return keeper_.start(calls_, {pipes_[0].reading.get(), pipes_[1].reading.get()});
  }

  // This runs in the child. If its calls cannot be watched, the compiler runs all the same.
  int execute(const PreparedCommand& prepared) const noexcept {
    // One pipe for both keeps the order of the two streams exactly.
    const bool is_merged = are_streams_merged();
    dup2(pipes_[is_merged ? 1 : 0].writing.get(), STDOUT_FILENO);
    dup2(pipes_[1].writing.get(), STDERR_FILENO);
    setenv("TMPDIR", keeper_.folder().c_str(), 1);
    // Where /bin/sh is bash, it would otherwise look its user up, only to set this variable for itself.
    setenv("SHELL", "/bin/sh", 0);
    // Where gcc is a link to ccache, that would write its own files, and could never hit for a temporary one.
    setenv("CCACHE_DISABLE", "1", 1);
    setenv("LD_PRELOAD", preloaded_libraries("libkcache-stage.so").c_str(), 1);
    std::vector<const char*> arguments = c_strings(prepared.arguments);
    arguments.push_back(nullptr);
    const Descriptor watcher = watch_own_calls();
    send_packet(child_end_.get(), std::to_string(errno), {watcher.get()});
    execv(prepared.started_as.c_str(), const_cast<char**>(arguments.data()));
    return exit_command_not_executable;
  }

  void watch() {
    std::vector<Descriptor> attached;
    const std::string error_number = receive_packet(own_end_.get(), &attached);
    if (attached.empty()) {
      run_.record.refuse(
          cannot_watch_calls(static_cast<int>(std::strtol(error_number.c_str(), nullptr, 10))).message);
    } else {
      watcher_ = std::move(attached.front());
      keeper_.share(watcher_);
    }
    for (bool has_ended = false; !has_ended;) {
      try {
        has_ended = serve_next();
      } catch (...) {
        // The compiler must go on, but a call or a message may have been lost.
        has_failed_ = true;
        calls_.resume_taken_call(watcher_.get());
      }
    }
  }

  // Makes watch() return, once it has passed on all that the compiler has printed.
  void note_exit() {
    child_end_ = {};
    eventfd_write(has_exited_.get(), 1);
  }

  // Call this once watch() has returned.
  void finish() {
    if (watcher_ && (wait_for(watcher_.get(), POLLIN, {}) & POLLHUP) == 0) {
      keeper_.hand_over();
      run_.record.refuse("a process of the compiler's has outlived it");
    }
    if (has_failed_) run_.record.refuse("kcache has failed while it watched the compiler");
  }

 private:
  // Returns true once the compiler has ended, and nothing is left in its pipes.
  bool serve_next() {
    pollfd ready[] = {{pipes_[0].reading.get(), POLLIN, 0},
                      {pipes_[1].reading.get(), POLLIN, 0},
                      {watcher_.get(), POLLIN, 0},
                      {has_exited_.get(), POLLIN, 0}};
    const auto& [out, error, call, exited] = ready;
    if (poll(ready, std::size(ready), -1) <= 0) return false;
    if (out.revents != 0) pass_on(pipes_[0]);
    if (error.revents != 0) pass_on(pipes_[1]);
    if ((call.revents & POLLIN) != 0) {
      const auto taken = calls_.take(watcher_.get(), [this](const SeenCall& seen) { return handle(seen); });
      if (!taken) run_.record.refuse(taken.error().message);
    } else if (call.revents != 0) {
      watcher_ = {};
    }
    // The pipes were polled before the event, so they are looked at once more.
    return exited.revents != 0 && poll(ready, pipes_.size(), 0) == 0;
  }

  Descriptor handle(const SeenCall& call) {
    run_.record.note(call);
    Descriptor file = run_.output.take(call);
    if (!file) file = run_.dependencies.take(call);
    if (command_.has_intermediates_beside_output && call.path.starts_with(command_.output + ".") &&
        call.path != command_.dependency_file)
      intermediates_.try_emplace(call.path, call.path);
    for (auto& [path, intermediate] : intermediates_) {
      if (!file) file = intermediate.take(call);
    }
    return file;
  }

  void pass_on(StreamPipe& pipe) {
    char bytes[PIPE_BUF];
    const ssize_t count = read(pipe.reading.get(), bytes, sizeof bytes);
    const std::string_view text(bytes, static_cast<size_t>(std::max<ssize_t>(count, 0)));
    if (count <= 0 || !write_all(pipe.descriptor, text)) {
      // If the reader has gone, the compiler must learn of it. Any other failure only loses the message.
      if (count <= 0 || errno == EPIPE) {
        pipe.reading = {};
        keeper_.close_pipe(pipe.descriptor);
      }
      return run_.record.refuse("the compiler's messages could not be written");
    }
    printed_bytes_ += text.size();
    if (printed_bytes_ > max_printed_bytes)
      return run_.record.refuse("the compiler prints more than " + format_size(max_printed_bytes));
    if (run_.printed.empty() || run_.printed.back().descriptor != pipe.descriptor)
      run_.printed.push_back({pipe.descriptor, ""});
    run_.printed.back().text += text;
  }

  const Command& command_;
  FinishedRun& run_;
  // Another run with the same output would use the same names.
  std::map<std::string, PrivateOutput> intermediates_;
  CallTaker calls_;
  LeftoverKeeper keeper_;
  std::array<StreamPipe, 2> pipes_{{{STDOUT_FILENO}, {STDERR_FILENO}}};
  // The child sends the watcher through this pair of sockets.
  Descriptor own_end_;
  Descriptor child_end_;
  Descriptor watcher_;
  Descriptor has_exited_;
  size_t printed_bytes_ = 0;
  bool has_failed_ = false;
};

}  // namespace

Result<FinishedRun> run_watched(const PreparedCommand& prepared, const std::vector<KnownFile>& known_files) {
  if (const auto possible = check_watchable(prepared); !possible) return possible.error();
  auto folder = TemporaryFolder::make();
  if (!folder) return folder.error();
  FinishedRun run{0, RunRecord(folder->path(), known_files), PrivateOutput(prepared.command.output),
                  PrivateOutput(prepared.command.dependency_file)};
  RunWatch watch(prepared.command, run, std::move(*folder));
  if (const auto opened = watch.open(); !opened) return opened.error();
  const auto has_watched = std::make_shared<Latch>();
  const auto started = start_thread([&watch, has_watched] {
    watch.watch();
    has_watched->open();
  });
  if (!started) return started.error();

  const auto status = supervise([&] { return watch.execute(prepared); });
  watch.note_exit();
  has_watched->wait();
  if (!status) return status.error();
  run.wait_status = *status;
  watch.finish();
  if (run.record.was_interrupted() && WIFEXITED(*status))
    return not_cacheable(
        "a signal has reached a stage, and may have interrupted a call that kcache was watching");
  for (PrivateOutput* output : {&run.output, &run.dependencies}) {
    // Compilers differ in what they make of a failed write, so the real one is to meet it.
    if (const auto written = output->finish(); !written && *status == 0) return written.error();
  }
  return run;
}

}  // namespace kcache::core
