#include "daemon/worker/parent.hpp"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <ctime>

#include "common/files/file_observer.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/tool_keys.hpp"
#include "daemon/worker/confinement.hpp"
#include "daemon/worker/hooks.hpp"
#include "daemon/worker/sandbox.hpp"
#include "daemon/worker/task.hpp"

namespace kcache::core {
namespace {

// The libraries follow the program's name, the tool, the trust and the key.
constexpr int first_library_argument = 4;
constexpr int exit_started_by_hand = 2;
constexpr size_t max_warm_up_log_bytes = 2048;

struct Arguments {
  const Tool& tool;
  bool is_trusted = false;
  std::string key;
  std::vector<std::string> libraries;
};

[[noreturn]] void become_worker(const Compiler& compiler, std::vector<Descriptor> attached,
                                uint64_t memory_limit, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have died before the line above took effect.
  if (getppid() != parent) _exit(EXIT_FAILURE);
  close(worker_pch);
  for (size_t index = 0; index < attached.size(); ++index) {
    const int place = worker_socket + static_cast<int>(index);
    if (dup2(attached[index].get(), place) < 0) _exit(EXIT_FAILURE);
    attached[index] = Descriptor();
  }
  for (const int other : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(other);
  if (const auto entered = enter_sandbox(memory_limit); !entered) decline(entered.error().message);
  run_task(compiler);
}

Result<std::unique_ptr<Compiler>> load_toolkit(const Arguments& arguments) {
  std::vector<ToolkitFile> files;
  for (const std::string& path : arguments.libraries)
    files.push_back({path, FileObserver().observe(path, true)});
  if (toolkit_key(arguments.tool, files).hex() != arguments.key)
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

// Waits for a worker or forks one. ParentCommand describes the result.
int64_t run_command(const ParentCommand& command, std::vector<Descriptor> attached, const Compiler& compiler,
                    uint64_t mapped_bytes) {
  if (command.worker > 0) {
    int status = 0;
    waitpid(static_cast<pid_t>(command.worker), &status, 0);
    return status;
  }
  if (attached.empty()) return -EMFILE;
  const pid_t parent = getpid();
  const pid_t worker = fork();
  if (worker == 0) become_worker(compiler, std::move(attached), mapped_bytes + command.memory_limit, parent);
  return worker > 0 ? worker : -errno;
}

int run_parent(const Arguments& arguments) {
  // Further arenas would read /proc and /sys, and reserve address space that counts against the limit.
  mallopt(M_ARENA_MAX, 1);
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

  std::string pages;
  read_to_end(Descriptor(std::move(statm)).get(), pages);
  const uint64_t mapped_bytes =
      std::strtoull(pages.c_str(), nullptr, 10) * static_cast<uint64_t>(getpagesize());
  // This occupies the descriptor number of a worker's precompiled header, so that no received descriptor gets
  // it.
  dup2(STDIN_FILENO, worker_pch);
  for (;;) {
    std::vector<Descriptor> attached;
    const std::string packet = receive_packet(worker_socket, &attached);
    ParentCommand command;
    if (packet.size() != sizeof command) return EXIT_SUCCESS;
    std::memcpy(&command, packet.data(), sizeof command);
    const int64_t reply = run_command(command, std::move(attached), **compiler, mapped_bytes);
    send_packet(worker_socket, bytes_of(reply));
  }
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
