#include "daemon/toolkits/warm_parent.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/files/file_observer.hpp"
#include "common/os/shared_library.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

// Loading reads a hundred megabytes, perhaps over a network.
constexpr std::chrono::seconds start_timeout(60);
constexpr std::chrono::seconds command_timeout(20);
// Nice values run from -20 to 19, so a larger increase would make no difference.
constexpr uint32_t max_nice_increase = 40;

// This is the parent's whole environment. A compile fills hundreds of megabytes once and exits, so it is
// faster with a heap that grows in large steps and never shrinks. Huge pages gain nothing, and cost half as
// much again in a virtual machine that hands its free memory back to the host.
constexpr const char* environment[] = {"TZ=UTC0", "TMPDIR=/.kcache/tmp",
                                       "GLIBC_TUNABLES=glibc.malloc.top_pad=4194304:"
                                       "glibc.malloc.trim_threshold=1073741824:"
                                       "glibc.malloc.mmap_threshold=33554432",
                                       nullptr};

Result<std::pair<Descriptor, Descriptor>> socket_pair(int type) {
  int ends[2];
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) != 0)
    return system_failure("cannot make a socket", errno);
  return std::pair(Descriptor(ends[0]), Descriptor(ends[1]));
}

Result<pid_t> spawn(const std::vector<std::string>& command, int socket) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, worker_socket);
  posix_spawn_file_actions_addclosefrom_np(&actions, worker_socket + 1);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addchdir_np(&actions, "/");

  // The parent gets its own process group, so that Ctrl-C reaches only the daemon.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  pid_t pid = 0;
  const int failure = posix_spawn(&pid, command.front().c_str(), &actions, &attributes,
                                  const_cast<char**>(arguments.data()), const_cast<char**>(environment));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return system_failure("cannot run " + command.front(), failure);
  return pid;
}

}  // namespace

Result<std::shared_ptr<WarmParent>> WarmParent::start(const std::string& executable, const Tool& tool,
                                                      bool is_trusted, const Digest& key,
                                                      const std::vector<std::string>& libraries) {
  auto ends = socket_pair(SOCK_SEQPACKET);
  if (!ends) return ends.error();
  std::vector<std::string> command{executable, tool.name(), is_trusted ? "trusted" : "untrusted", key.hex()};
  command.insert(command.end(), libraries.begin(), libraries.end());
  // The signatures are taken before the parent checks the files, so is_intact() notices every later write.
  decltype(libraries_) signatures;
  for (const std::string& path : libraries) signatures.emplace_back(path, signature_of(path));
  const auto pid = spawn(command, Descriptor(std::move(ends->second)).get());
  if (!pid) return pid.error();

  const int socket = ends->first.get();
  auto parent = std::make_shared<WarmParent>(*pid, std::move(ends->first));
  set_socket_timeout(socket, start_timeout);
  auto ready = decode_record<ParentReady>(receive_packet(socket));
  if (!ready) return Error{ErrorCode::io, executable + " died while loading " + tool.name()};
  if (ready->version != KCACHE_VERSION) {
    return Error{ErrorCode::io, executable + " is of version " + ready->version + ". Restart kcached"};
  }
  if (!ready->error.empty()) return Error{ErrorCode::io, ready->error};
  set_socket_timeout(socket, command_timeout);
  parent->compiler_ = std::move(ready->compiler);
  parent->libraries_ = std::move(signatures);
  return parent;
}

WarmParent::~WarmParent() {
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool WarmParent::alive() {
  const Lock lock(mutex_);
  return socket_ && wait_for(socket_.get(), POLLIN, std::chrono::milliseconds(0)) == 0;
}

bool WarmParent::is_intact() const {
  return std::all_of(libraries_.begin(), libraries_.end(), [](const auto& library) {
    // Removing or replacing a file does not change its mapping.
    const FileSignature now = signature_of(library.first);
    return now == library.second || now.inode != library.second.inode;
  });
}

Result<WarmParent::Worker> WarmParent::fork_worker(uint64_t memory_limit, uint32_t nice, int pch) {
  auto ends = socket_pair(SOCK_STREAM);
  if (!ends) return ends.error();
  const auto pid = ask({.memory_limit = memory_limit}, {ends->second.get(), pch});
  if (!pid) return Error{ErrorCode::io, "the workers' parent has died"};
  if (*pid < 0) return system_failure("cannot start a worker", static_cast<int>(-*pid));
  const auto worker = static_cast<pid_t>(*pid);
  // The process id comes from the parent, so it is used only if it is in the parent's process group.
  if (getpgid(worker) == pid_) {
    const int priority = getpriority(PRIO_PROCESS, 0) + static_cast<int>(std::min(nice, max_nice_increase));
    setpriority(PRIO_PROCESS, static_cast<id_t>(worker), priority);
  }
  return Worker{worker, std::move(ends->first)};
}

std::optional<int> WarmParent::reap(pid_t worker) {
  if (worker > 0 && getpgid(worker) == pid_) kill(worker, SIGKILL);
  return ask({.worker = worker}, {});
}

std::optional<int64_t> WarmParent::ask(const ParentCommand& command, std::vector<int> attached) {
  const Lock lock(mutex_);
  if (socket_ && send_packet(socket_.get(), bytes_of(command), std::move(attached))) {
    if (const auto answer = decode_record<int64_t>(receive_packet(socket_.get()))) return answer;
  }
  socket_ = Descriptor();
  kill(-pid_, SIGKILL);
  return std::nullopt;
}

}  // namespace kcache::core
