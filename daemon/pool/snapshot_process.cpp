#include "daemon/pool/snapshot_process.hpp"

#include <poll.h>
#include <unistd.h>

#include <sstream>

namespace kcache::core {

uint64_t resident_bytes(pid_t process) {
  const auto statm = read_file("/proc/" + std::to_string(process) + "/statm");
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t shared = 0;
  if (statm) std::istringstream(*statm) >> mapped >> resident >> shared;
  return (resident - std::min(shared, resident)) * static_cast<uint64_t>(getpagesize());
}

uint64_t memory_limit(const Settings& settings) {
  return std::min(settings.compile_memory, settings.workers_memory);
}

SnapshotProcess::SnapshotProcess(pid_t pid, Descriptor socket, const std::shared_ptr<WarmParent>& root,
                                 std::shared_ptr<SnapshotProcess> origin)
    : socket_(socket.get()),
      forker_(pid, root->forker().group(), std::move(socket)),
      root_(root),
      origin_(std::move(origin)) {}

// The spare goes first. An orphan would be left to the first process of a container, which may never reap it.
SnapshotProcess::~SnapshotProcess() {
  const auto root = root_.lock();
  if (!root) return;
  forker_.drop_spare();
  (origin_ ? origin_->forker() : root->forker()).reap(forker_.pid());
}

std::optional<SnapshotFit> SnapshotProcess::await_fit(std::chrono::milliseconds timeout) {
  if (wait_for(socket_, POLLIN, timeout) == 0) return std::nullopt;
  const auto fit = decode_record<SnapshotFit>(receive_packet(socket_));
  bytes_ = resident_bytes(forker_.pid());
  return fit && *fit <= SnapshotFit::any_name ? *fit : SnapshotFit::none;
}

}  // namespace kcache::core
