#include "client/compilers/watched_run.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "client/compilers/facts.hpp"
#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/process/supervisor.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/os/shared_library.hpp"
#include "common/os/temporary_folder.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_printed_bytes = 64 * mebibyte;

// Holds a pipe that stands in for standard output or standard error.
struct StreamPipe {
  int descriptor = 0;
  Descriptor reading = {};
  Descriptor writing = {};
};

// Holds the descriptors of one run. The main thread starts and awaits the compiler, and a second thread calls
// watch(), which alone uses `run` until it has returned.
class RunWatch {
 public:
  explicit RunWatch(FinishedRun& run) : run_(run) {}

  Result<> open() {
    int ends[2];
    for (StreamPipe& pipe : pipes_) {
      if (pipe2(ends, O_CLOEXEC) != 0) return system_failure("cannot make a pipe", errno);
      pipe.reading = Descriptor(ends[0]);
      pipe.writing = Descriptor(ends[1]);
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
      return system_failure("cannot make a socket", errno);
    own_end_ = Descriptor(ends[0]);
    child_end_ = Descriptor(ends[1]);
    has_exited_ = Descriptor(eventfd(0, EFD_CLOEXEC));
    if (!has_exited_) return system_failure("cannot make an event", errno);
    return {};
  }

  // This runs in the child. If its calls cannot be watched, the compiler runs all the same.
  int execute(const PreparedCommand& prepared, const std::string& temporary_folder) const {
    // One pipe for both keeps the order of the two streams exactly.
    const bool is_merged = are_streams_merged();
    dup2(pipes_[is_merged ? 1 : 0].writing.get(), STDOUT_FILENO);
    dup2(pipes_[1].writing.get(), STDERR_FILENO);
    setenv("TMPDIR", temporary_folder.c_str(), 1);
    setenv("LD_PRELOAD", preloaded_libraries("libkcache-stage.so").c_str(), 1);
    std::vector<const char*> arguments = c_strings(prepared.arguments);
    arguments.push_back(nullptr);
    send_packet(child_end_.get(), "watcher", {watch_own_calls().get()});
    execv(prepared.started_as.c_str(), const_cast<char**>(arguments.data()));
    return exit_command_not_executable;
  }

  void watch() {
    std::vector<Descriptor> attached;
    receive_packet(own_end_.get(), &attached);
    if (attached.empty()) {
      run_.record.refuse("this system does not let kcache watch the compiler with seccomp");
    } else {
      watcher_ = std::move(attached.front());
    }
    serve([this](const SeenCall& call) { run_.record.note(call); });
  }

  // Makes watch() return, once it has passed on all that the compiler has printed.
  void note_exit() {
    child_end_ = {};
    eventfd_write(has_exited_.get(), 1);
  }

  // A process that outlives the compiler could open no file once nobody takes its calls. So a child of this
  // process stays for as long as it does.
  void serve_leftovers() {
    if (!watcher_ || (wait_for(watcher_.get(), POLLIN, {}) & POLLHUP) != 0) return;
    run_.record.refuse("a process of the compiler's has outlived it");
    if (fork() != 0) return;
    has_exited_ = {};
    // The caller may be waiting for its streams to close, and what is printed now belongs to no compile.
    const Descriptor nowhere(::open("/dev/null", O_RDWR | O_CLOEXEC));
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(nowhere.get(), stream);
    serve([](const SeenCall& /*call*/) {});
    _exit(0);
  }

 private:
  void serve(const std::function<void(const SeenCall&)>& seen) {
    for (;;) {
      pollfd ready[] = {{pipes_[0].reading.get(), POLLIN, 0},
                        {pipes_[1].reading.get(), POLLIN, 0},
                        {watcher_.get(), POLLIN, 0},
                        {has_exited_.get(), POLLIN, 0}};
      const auto& [out, error, call, exited] = ready;
      if (!watcher_ && !has_exited_) return;
      if (poll(ready, std::size(ready), -1) <= 0) continue;
      if (out.revents != 0) pass_on(pipes_[0]);
      if (error.revents != 0) pass_on(pipes_[1]);
      if ((call.revents & POLLIN) != 0) {
        take_call(watcher_.get(), seen);
      } else if (call.revents != 0) {
        watcher_ = {};
      }
      // The pipes were polled before the event, so they are looked at once more.
      if (exited.revents != 0 && poll(ready, pipes_.size(), 0) == 0) return;
    }
  }

  void pass_on(StreamPipe& pipe) {
    char bytes[PIPE_BUF];
    const ssize_t count = read(pipe.reading.get(), bytes, sizeof bytes);
    const std::string_view text(bytes, static_cast<size_t>(std::max<ssize_t>(count, 0)));
    if (count <= 0 || !write_all(pipe.descriptor, text)) {
      // The compiler's next write then fails, as it would have without the pipe.
      pipe.reading = {};
      return run_.record.refuse("the compiler's messages could not be written");
    }
    printed_bytes_ += text.size();
    if (printed_bytes_ > max_printed_bytes)
      return run_.record.refuse("the compiler prints more than " + format_size(max_printed_bytes));
    if (run_.printed.empty() || run_.printed.back().descriptor != pipe.descriptor)
      run_.printed.push_back({pipe.descriptor, ""});
    run_.printed.back().text += text;
  }

  FinishedRun& run_;
  std::array<StreamPipe, 2> pipes_{{{STDOUT_FILENO}, {STDERR_FILENO}}};
  // The child sends the watcher through this pair of sockets.
  Descriptor own_end_;
  Descriptor child_end_;
  Descriptor watcher_;
  Descriptor has_exited_;
  size_t printed_bytes_ = 0;
};

}  // namespace

Result<FinishedRun> run_watched(const PreparedCommand& prepared) {
  if (const auto possible = check_calls_can_be_watched(); !possible) return possible.error();
  // The compiler would otherwise start with the preload library, and this would go on without end.
  if (!contains(preloaded_libraries("libkcache-stage.so"), "libkcache-stage.so"))
    return not_cacheable("libkcache-preload.so was not loaded through LD_PRELOAD");
  const auto folder = TemporaryFolder::make();
  if (!folder) return folder.error();
  FinishedRun run{0, RunRecord(folder->path())};
  RunWatch watch(run);
  if (const auto opened = watch.open(); !opened) return opened.error();
  const auto has_watched = std::make_shared<Latch>();
  const auto started = start_thread([&watch, has_watched] {
    watch.watch();
    has_watched->open();
  });
  if (!started) return started.error();

  const auto status = supervise([&] { return watch.execute(prepared, folder->path()); });
  watch.note_exit();
  has_watched->wait();
  if (!status) return status.error();
  run.wait_status = *status;
  watch.serve_leftovers();
  return run;
}

}  // namespace kcache::core
