#include "daemon/worker/task.hpp"

#include <unistd.h>

#include <cstdlib>
#include <new>

#include "common/tools/daemon_link.hpp"
#include "daemon/worker/hooks.hpp"
#include "daemon/worker/pausing.hpp"

namespace kcache::core {

void run_task(const Compiler& compiler, bool may_fork) {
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

}  // namespace kcache::core
