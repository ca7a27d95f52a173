#include "daemon/worker/pausing.hpp"

#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>

#include "common/tools/daemon_link.hpp"
#include "daemon/worker/forking.hpp"
#include "daemon/worker/hooks.hpp"
#include "daemon/worker/page_warming.hpp"
#include "daemon/worker/sandbox.hpp"

namespace kcache::core {
namespace {

PiecewiseInput* paused_input = nullptr;
RemoteFiles* paused_files = nullptr;

// `forked` is this process's id if it is the snapshot's child, and zero if there is no snapshot.
void go_on_with_own_compile(pid_t forked) {
  send_to_daemon(frame(FrameType::paused, forked));
  give_up_forking();
}

// Returns in each worker that the snapshot forks.
void be_snapshot() {
  prctl(PR_SET_NAME, "kcache-snapshot");
  dup2(snapshot_socket, worker_socket);
  paused_files->forget_offers();
  send_packet(worker_socket, encode_record(paused_input->prepare_snapshot()));

  const NewWorker worker = serve_commands();
  if (!worker.may_pause) give_up_forking();
  if (worker.is_spare) wait_as_spare();
}

// The fault comes from the compiler's own reading of its text, so no lock is held and anything may be called.
void on_fault(int /*signal*/, siginfo_t* info, void* context) {
  if (paused_input == nullptr || !paused_input->is_pause(info->si_addr)) {
    // This is a real crash. With the signal blocked, the kernel ends the process when it faults again.
    sigaddset(&static_cast<ucontext_t*>(context)->uc_sigmask, SIGSEGV);
    return;
  }
  const int compilers_errno = errno;
  send_to_daemon(paused_files->take_unsent());
  const pid_t child = has_started_thread() ? -1 : fork_dependent();
  if (child > 0) {
    be_snapshot();
  } else {
    go_on_with_own_compile(child == 0 ? getpid() : 0);
  }
  prctl(PR_SET_NAME, "kcache-worker");
  paused_input->take(receive_record<Piece>(FrameType::piece));
  errno = compilers_errno;
}

}  // namespace

void give_up_forking() {
  close(snapshot_socket);
  if (const auto entered = enter_sandbox(/*may_fork=*/false); !entered) decline(entered.error().message);
}

void catch_pauses() {
  struct sigaction action {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
}

void pause_for(PiecewiseInput& input, RemoteFiles& files) {
  paused_input = &input;
  paused_files = &files;
}

}  // namespace kcache::core
