#include "daemon/worker/parent.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <new>

#include "common/files/file_observer.hpp"
#include "common/os/heap.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/tool_keys.hpp"
#include "daemon/worker/forking.hpp"
#include "daemon/worker/hooks.hpp"
#include "daemon/worker/page_warming.hpp"
#include "daemon/worker/pausing.hpp"
#include "daemon/worker/sandbox.hpp"

namespace kcache::core {
namespace {

// The libraries follow the program's name, the tool, the trust and the key.
constexpr int first_library_argument = 4;
constexpr int exit_started_by_hand = 2;
constexpr size_t max_warm_up_log_bytes = 2048;

struct Arguments {
  const Tool& tool;
  bool is_trusted = false;
  // This is empty if the daemon itself checks the libraries.
  std::string key;
  std::vector<std::string> libraries;
};

// Reads one task from the daemon, runs it, and exits. A worker calls this once it is inside its sandbox.
[[noreturn]] void run_task(const Compiler& compiler, bool may_fork) {
  std::set_new_handler(report_out_of_memory);
  const auto input = receive_record<WorkerInput>(FrameType::input);
  if (may_fork && !input.is_in_pieces) give_up_forking();
  const std::unique_ptr<WorkerTask> task = compiler.make_task(input);
  if (!task) decline("the worker could not read its input");
  if (!input.invocation.pwd.empty()) setenv("PWD", input.invocation.pwd.c_str(), 1);

  RemoteFiles files(input, *task);
  if (PiecewiseInput* pieces = task->piecewise_input()) {
    pieces->take(receive_record<Piece>(FrameType::piece));
    pause_for(*pieces, files);
  }
  serve_compiler_from(files, *task);
  const CompileOutput output = task->run();
  // If the compiler has printed into a buffer, this flush makes the sandbox notice it and decline the
  // request.
  std::fflush(nullptr);
  send_to_daemon(files.finish() + output_frame(output));
  _exit(EXIT_SUCCESS);
}

// `mapped_bytes` is the address space that the parent takes, which does not count against the worker's limit.
[[noreturn]] void become_worker(const Compiler& compiler, const NewWorker& worker, uint64_t mapped_bytes) {
  if (const auto limited = set_limits(mapped_bytes + worker.memory_limit); !limited)
    decline(limited.error().message);
  if (worker.may_pause) catch_pauses();
  if (const auto entered = enter_sandbox(worker.may_pause); !entered) decline(entered.error().message);
  if (worker.is_spare) wait_as_spare();
  run_task(compiler, worker.may_pause);
}

bool matches_key(const Arguments& arguments) {
  std::vector<ToolkitFile> files;
  for (const std::string& path : arguments.libraries)
    files.push_back({path, FileObserver().observe(path, true)});
  return toolkit_key(arguments.tool, files).hex() == arguments.key;
}

Result<std::unique_ptr<Compiler>> load_toolkit(const Arguments& arguments) {
  if (!arguments.key.empty() && !matches_key(arguments))
    return Error{ErrorCode::damaged, "the private copy does not match its digest"};

  const std::string& first = arguments.libraries.front();
  dup2(STDOUT_FILENO, STDERR_FILENO);
  if (const auto confined = confine_parent(first.substr(0, first.rfind('/')), arguments.is_trusted);
      !confined)
    return confined.error();
  auto compiler = arguments.tool.load(arguments.libraries);
  if (!compiler) return compiler;
  restrict_libraries(arguments.libraries);
  if (const CompileOutput trial = (*compiler)->warm_up(); trial.status != status_success)
    return Error{ErrorCode::io,
                 "it cannot compile a trivial kernel: " + trial.log.substr(0, max_warm_up_log_bytes)};
  return compiler;
}

int run_parent(const Arguments& arguments) {
  // The daemon cannot have posix_spawn() do these two things before glibc 2.34.
  close_descriptors_from(worker_socket + 1);
  if (chdir("/") != 0) return EXIT_FAILURE;
  // Further arenas would read /proc and /sys, and reserve address space that counts against the limit.
  mallopt(M_ARENA_MAX, 1);
  heap_start();
  tzset();
  count_processors();
  // Workers inherit this highest score, so the kernel kills one of them first when memory runs out.
  static_cast<void>(write_file("/proc/self/oom_score_adj", "1000"));
  // This is opened now, because /proc cannot be opened once the process is confined.
  Descriptor statm(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));

  const auto compiler = load_toolkit(arguments);
  ParentReady ready{KCACHE_VERSION, "", {}};
  if (compiler) {
    ready.compiler = (*compiler)->info();
  } else {
    ready.error = compiler.error().message;
    const std::string denied = calls_denied_to_parent();
    if (!denied.empty()) ready.error += ". The sandbox denied it these system calls: " + denied;
  }
  const bool is_sent = send_packet(worker_socket, encode_record(ready));
  if (!is_sent || !compiler) return EXIT_FAILURE;

  // What the warm-up has freed would otherwise be copied by every worker that uses that memory again.
  malloc_trim(0);
  note_libraries();
  std::string pages;
  read_to_end(Descriptor(std::move(statm)).get(), pages);
  const uint64_t mapped_bytes =
      std::strtoull(pages.c_str(), nullptr, 10) * static_cast<uint64_t>(getpagesize());
  become_worker(**compiler, serve_commands(), mapped_bytes);
}

}  // namespace

void run_warm_parent(ToolList tools, int argc, char** argv) {
  const Tool* tool = argc > first_library_argument ? find_tool(tools, &ToolInfo::name, argv[1]) : nullptr;
  if (tool == nullptr) {
    std::fputs("kcache-worker is started by kcached, not by hand\n", stderr);
    _exit(exit_started_by_hand);
  }
  const bool is_trusted = argv[2] == std::string_view("trusted");
  const Arguments arguments{*tool, is_trusted, argv[3], {argv + first_library_argument, argv + argc}};
  _exit(run_parent(arguments));
}

}  // namespace kcache::core
