#include "daemon/toolkits/forker.hpp"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/os/spawn.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

constexpr std::chrono::seconds command_timeout(20);
// Giving up on a snapshot costs little.
constexpr std::chrono::seconds snapshot_command_timeout(3);
// Nice values run from -20 to 19, so a larger increase would make no difference.
constexpr uint32_t max_nice_increase = 40;

}  // namespace

Result<std::pair<Descriptor, Descriptor>> socket_pair(int type) {
  int ends[2];
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) != 0)
    return system_failure("cannot make a socket", errno);
  return std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
}

pid_t parent_of(pid_t process) {
  constexpr std::string_view label = "\nPPid:";
  const auto status = read_file("/proc/" + std::to_string(process) + "/status");
  const size_t at = status ? status->find(label) : std::string::npos;
  return at == std::string::npos ? 0 : std::atoi(status->c_str() + at + label.size());
}

Forker::Forker(pid_t pid, pid_t group, Descriptor socket)
    : pid_(pid), group_(group), socket_(std::move(socket)) {
  set_socket_timeout(socket_.get(), pid_ == group_ ? command_timeout : snapshot_command_timeout);
}

bool Forker::is_alive() const {
  return wait_for(socket_.get(), POLLRDHUP, std::chrono::milliseconds(0)) == 0;
}

Result<ForkedWorker> Forker::take_worker(const Order& order) {
  {
    const Lock lock(spare_mutex_);
    if (spare_ && spare_order_ == order) {
      has_spare_ = false;
      ForkedWorker spare = *std::exchange(spare_, std::nullopt);
      // It sends nothing while it waits, so anything to read means that it has died.
      if (wait_for(spare.socket.get(), POLLIN, {}) == 0) return spare;
      reap(spare.pid);
    }
  }
  return fork_worker(order, /*is_spare=*/false);
}

void Forker::prepare_spare(const Order& order) {
  const Lock lock(spare_mutex_);
  if (spare_ && spare_order_ == order) return;
  auto spare = fork_worker(order, /*is_spare=*/true);
  if (!spare) return;
  if (const auto unfit = std::exchange(spare_, std::move(*spare))) reap(unfit->pid);
  spare_order_ = order;
  has_spare_ = true;
}

void Forker::drop_spare() {
  const Lock lock(spare_mutex_);
  if (const auto spare = std::exchange(spare_, std::nullopt)) reap(spare->pid);
  has_spare_ = false;
}

Result<ForkedWorker> Forker::fork_worker(const Order& order, bool is_spare) {
  auto ends = socket_pair(SOCK_STREAM);
  if (!ends) return ends.error();
  Result<std::pair<Descriptor, Descriptor>> snapshot_ends = std::pair<Descriptor, Descriptor>();
  if (order.may_pause) snapshot_ends = socket_pair(SOCK_SEQPACKET);
  if (!snapshot_ends) return snapshot_ends.error();

  const ParentCommand command{.memory_limit = order.memory_limit, .is_spare = is_spare ? 1U : 0U};
  const auto pid = ask(command, {ends->second.get(), snapshot_ends->second.get()});
  if (!pid) return Error{ErrorCode::io, "the workers' parent has died"};
  if (*pid < 0) return process_failure("cannot start a worker", static_cast<int>(-*pid));
  const auto worker = static_cast<pid_t>(*pid);
  if (is_own(worker)) {
    const int priority =
        getpriority(PRIO_PROCESS, 0) + static_cast<int>(std::min(order.nice, max_nice_increase));
    setpriority(PRIO_PROCESS, static_cast<id_t>(worker), priority);
  }
  return ForkedWorker{worker, std::move(ends->first), std::move(snapshot_ends->first)};
}

std::optional<int> Forker::reap(pid_t worker) {
  if (is_own(worker)) kill(worker, SIGKILL);
  return ask({.worker = worker}, {});
}

// A worker's process id comes from the process that claims to have forked it, so it is checked before it is
// used. A snapshot shares its process group with the workers of other users.
bool Forker::is_own(pid_t worker) const {
  return worker > 0 && getpgid(worker) == group_ && (pid_ == group_ || parent_of(worker) == pid_);
}

std::optional<int64_t> Forker::ask(const ParentCommand& command, std::vector<int> attached) {
  const Lock lock(mutex_);
  if (send_packet(socket_.get(), bytes_of(command), std::move(attached))) {
    if (const auto answer = decode_record<int64_t>(receive_packet(socket_.get()))) return answer;
  }
  shutdown(socket_.get(), SHUT_RDWR);
  if (pid_ == group_) {
    kill(-group_, SIGKILL);
  } else if (getpgid(pid_) == group_) {
    kill(pid_, SIGKILL);
  }
  return std::nullopt;
}

}  // namespace kcache::core
