// kcache-worker TOOLKIT-KEY LIBRARY...
//
// Started by kcached as the warm parent of one toolkit. It loads NVRTC, never sees a user's input,
// and forks one sandboxed worker for each compile.

#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <ctime>

#include "common/file_observer.hpp"
#include "common/keys.hpp"
#include "common/nvrtc.hpp"
#include "daemon/worker/daemon_link.hpp"
#include "daemon/worker/hooks.hpp"
#include "daemon/worker/sandbox.hpp"

namespace kcache::core {
namespace {

[[noreturn]] void run_worker(const Nvrtc& nvrtc, Descriptor socket, uint64_t memory_limit, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent || dup2(socket.get(), worker_socket) < 0) _exit(EXIT_FAILURE);
  for (const int other : {socket.release(), STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(other);
  // When memory runs out, a worker is the one to go.
  static_cast<void>(write_file("/proc/self/oom_score_adj", "1000"));
  if (const auto entered = enter_sandbox(memory_limit); !entered) decline(entered.error().message);

  std::set_new_handler(report_out_of_memory);
  const auto input = decode_record<WorkerInput>(receive_from_daemon(FrameType::input));
  if (!input) decline("the worker could not read its input");
  if (!input->invocation.pwd.empty()) setenv("PWD", input->invocation.pwd.c_str(), 1);
  RemoteFiles files(*input);
  serve_files_from(files);

  NvrtcCall call;
  call.name = input->invocation.name.c_str();
  call.source = input->source.c_str();
  call.add_headers(input->headers);
  call.options = c_strings(input->invocation.options);
  call.name_expressions = c_strings(input->name_expressions);
  const CompileOutput output = nvrtc.compile(call);
  // Anything that the compiler has printed into a buffer is found out here.
  std::fflush(nullptr);
  send_to_daemon(files.finish() + frame(FrameType::output, output));
  _exit(EXIT_SUCCESS);
}

// The first compile in a process takes a quarter longer than the next. Workers inherit the saving.
Result<> warm_up(const Nvrtc& nvrtc) {
  const std::string arch = "--gpu-architecture=sm_" + std::to_string(nvrtc.info().architectures.at(0));
  NvrtcCall call;
  call.name = "warm_up.cu";
  call.source = "__global__ void warm_up(float* x) { x[threadIdx.x] *= 2; }";
  call.options = {arch.c_str()};
  const CompileOutput output = nvrtc.compile(call);
  if (output.status == nvrtc_success) return {};
  return Error{ErrorCode::io, "NVRTC cannot compile a trivial kernel: " + output.log.substr(0, 2048)};
}

Result<Nvrtc> load_toolkit(std::string_view key, const std::vector<std::string>& libraries) {
  std::vector<Digest> digests;
  digests.reserve(libraries.size());
  for (const std::string& path : libraries) digests.push_back(FileObserver().observe(path, true).digest);
  if (toolkit_key(digests).hex() != key)
    return Error{ErrorCode::damaged, "the private copy does not match its digest"};
  auto nvrtc = Nvrtc::load(libraries);
  if (!nvrtc) return nvrtc;
  restrict_libraries(libraries);
  if (const auto warm = warm_up(*nvrtc); !warm) return warm.error();
  return nvrtc;
}

int64_t obey(const ParentCommand& command, Descriptor socket, const Nvrtc& nvrtc) {
  if (command.worker > 0) {
    int status = 0;
    kill(static_cast<pid_t>(command.worker), SIGKILL);
    waitpid(static_cast<pid_t>(command.worker), &status, 0);
    return status;
  }
  if (!socket) return -EMFILE;
  const pid_t parent = getpid();
  const pid_t worker = fork();
  if (worker == 0) run_worker(nvrtc, std::move(socket), command.memory_limit, parent);
  return worker > 0 ? worker : -errno;
}

int run_parent(std::string_view key, const std::vector<std::string>& libraries) {
  // Further arenas would read /proc and /sys, and reserve address space that counts against the limit.
  mallopt(M_ARENA_MAX, 1);
  tzset();
  const auto nvrtc = load_toolkit(key, libraries);
  ParentReady ready{KCACHE_VERSION, nvrtc ? "" : nvrtc.error().message,
                    nvrtc ? nvrtc->info() : CompilerInfo()};
  if (!send_packet(worker_socket, encode_record(ready)) || !nvrtc) return EXIT_FAILURE;
  for (;;) {
    Descriptor socket;
    const std::string packet = receive_packet(worker_socket, &socket);
    ParentCommand command;
    if (packet.size() != sizeof command) return EXIT_SUCCESS;
    std::memcpy(&command, packet.data(), sizeof command);
    send_packet(worker_socket, bytes_of(obey(command, std::move(socket), *nvrtc)));
  }
}

}  // namespace
}  // namespace kcache::core

int main(int argc, char** argv) {
  if (argc < 3) {
    std::fputs("kcache-worker is started by kcached, not by hand\n", stderr);
    return 2;
  }
  _exit(kcache::core::run_parent(argv[1], {argv + 2, argv + argc}));
}
