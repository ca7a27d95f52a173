#include "daemon/pool/worker_process.hpp"

#include "common/base/text.hpp"

namespace kcache::core {

WorkerProcess::WorkerProcess(std::shared_ptr<WarmParent> root, std::shared_ptr<SnapshotProcess> from,
                             ForkedWorker forked)
    : root_(std::move(root)),
      parent_(std::move(from)),
      pid_(forked.pid),
      snapshot_socket_(std::move(forked.snapshot_socket)) {}

WorkerProcess::~WorkerProcess() {
  if (!is_reaped_) reap();
}

bool WorkerProcess::is_stopped() const {
  const auto stat = read_file("/proc/" + std::to_string(pid_) + "/stat");
  return stat && contains(*stat, ") T ");
}

bool WorkerProcess::follow_pause(pid_t child) {
  Descriptor socket = std::move(snapshot_socket_);
  if (!socket) return false;
  if (child == 0) return true;
  if (parent_of(child) != pid_) return false;
  parent_ = std::make_shared<SnapshotProcess>(pid_, std::move(socket), root_, std::move(parent_));
  pid_ = child;
  awaits_fit_ = true;
  return true;
}

std::pair<std::shared_ptr<SnapshotProcess>, SnapshotFit> WorkerProcess::take_snapshot(
    std::chrono::milliseconds timeout) {
  const auto fit = awaits_fit_ ? parent_->await_fit(timeout) : std::nullopt;
  if (!fit) return {};
  awaits_fit_ = false;
  return {parent_, *fit};
}

std::optional<int> WorkerProcess::reap() {
  is_reaped_ = true;
  // A snapshot that is not ready takes no commands. Nobody else owns it, so it is killed with its child.
  if (awaits_fit_) return std::nullopt;
  return (parent_ ? parent_->forker() : root_->forker()).reap(pid_);
}

}  // namespace kcache::core
