// kcache-worker NVRTC|nvJitLink trusted|untrusted TOOLKIT-KEY LIBRARY...
//
// Started by kcached as the warm parent of one toolkit. It confines itself, loads the toolkit, never sees
// a user's input, and forks one sandboxed worker for each compile.

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <ctime>

#include "common/file_observer.hpp"
#include "common/keys.hpp"
#include "daemon/worker/confinement.hpp"
#include "daemon/worker/daemon_link.hpp"
#include "daemon/worker/hooks.hpp"
#include "daemon/worker/sandbox.hpp"
#include "daemon/worker/task.hpp"

namespace kcache::core {
namespace {

struct Arguments {
  Tool tool = Tool::nvrtc;
  bool is_trusted = false;
  std::string key;
  std::vector<std::string> libraries;
};

[[noreturn]] void become_worker(const Compiler& compiler, std::vector<Descriptor> attached,
                                uint64_t memory_limit, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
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

Result<Compiler> load_compiler(const Arguments& arguments) {
  if (arguments.tool == Tool::nvjitlink) {
    const auto linker = NvJitLink::load(arguments.libraries);
    return linker ? Result<Compiler>(*linker) : linker.error();
  }
  const auto nvrtc = Nvrtc::load(arguments.libraries);
  if (!nvrtc) return nvrtc.error();
  nvrtc->set_pch_heap_size(ScratchFiles::heap_bytes);
  ScratchFiles::reserve_heap();
  return Compiler(*nvrtc);
}

Result<Compiler> load_toolkit(const Arguments& arguments) {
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
  auto compiler = load_compiler(arguments);
  if (!compiler) return compiler;
  restrict_libraries(arguments.libraries);
  if (const auto warm = warm_up(*compiler); !warm) return warm.error();
  return compiler;
}

int64_t obey(const ParentCommand& command, std::vector<Descriptor> attached, const Compiler& compiler,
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
  // When memory runs out, a worker is the one to go.
  static_cast<void>(write_file("/proc/self/oom_score_adj", "1000"));
  Descriptor statm(open("/proc/self/statm", O_RDONLY | O_CLOEXEC));

  const auto compiler = load_toolkit(arguments);
  ParentReady ready{KCACHE_VERSION, compiler ? "" : compiler.error().message, {}};
  if (const std::string denied = compiler ? "" : calls_denied_to_parent(); !denied.empty())
    ready.error += ". The sandbox denied it these system calls: " + denied;
  if (compiler) ready.compiler = std::visit([](const auto& tool) { return tool.info(); }, *compiler);
  if (!send_packet(worker_socket, encode_record(ready)) || !compiler) return EXIT_FAILURE;

  std::string pages;
  read_to_end(Descriptor(std::move(statm)).get(), pages);
  const uint64_t mapped_bytes =
      std::strtoull(pages.c_str(), nullptr, 10) * static_cast<uint64_t>(getpagesize());
  // Holds the place of a worker's precompiled header, so that nothing is received there.
  dup2(STDIN_FILENO, worker_pch);
  for (;;) {
    std::vector<Descriptor> attached;
    const std::string packet = receive_packet(worker_socket, &attached);
    ParentCommand command;
    if (packet.size() != sizeof command) return EXIT_SUCCESS;
    std::memcpy(&command, packet.data(), sizeof command);
    send_packet(worker_socket, bytes_of(obey(command, std::move(attached), *compiler, mapped_bytes)));
  }
}

}  // namespace
}  // namespace kcache::core

int main(int argc, char** argv) {
  using namespace kcache::core;
  if (argc < 5) {
    std::fputs("kcache-worker is started by kcached, not by hand\n", stderr);
    return 2;
  }
  const Tool tool = argv[1] == name_of(Tool::nvrtc) ? Tool::nvrtc : Tool::nvjitlink;
  _exit(run_parent({tool, argv[2] == std::string_view("trusted"), argv[3], {argv + 4, argv + argc}}));
}
