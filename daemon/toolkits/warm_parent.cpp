#include "daemon/toolkits/warm_parent.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/spawn.hpp"

namespace kcache::core {
namespace {

// Loading reads a hundred megabytes, perhaps over a network.
constexpr std::chrono::seconds start_timeout(60);

// This is the parent's whole environment. A compile fills hundreds of megabytes once and exits, so it is
// faster with a heap that grows in large steps and never shrinks. Huge pages gain nothing, and cost half as
// much again in a virtual machine that hands its free memory back to the host.
constexpr const char* environment[] = {"TZ=UTC0",
                                       "GLIBC_TUNABLES=glibc.malloc.top_pad=4194304:"
                                       "glibc.malloc.trim_threshold=1073741824:"
                                       "glibc.malloc.mmap_threshold=33554432:"
                                       "glibc.malloc.tcache_count=1000",
                                       nullptr};

}  // namespace

Result<std::shared_ptr<WarmParent>> WarmParent::start(const std::string& executable, const Tool& tool,
                                                      bool is_trusted, const std::optional<Digest>& key,
                                                      const std::vector<std::string>& libraries) {
  auto ends = socket_pair(SOCK_SEQPACKET);
  if (!ends) return ends.error();
  std::vector<std::string> command{executable, tool.name(), is_trusted ? "trusted" : "untrusted",
                                   key ? key->hex() : ""};
  command.insert(command.end(), libraries.begin(), libraries.end());
  // The signatures are taken before the parent checks the files, so is_intact() notices every later write.
  decltype(libraries_) signatures;
  for (const std::string& path : libraries) signatures.emplace_back(path, signature_of(path));
  const auto pid = spawn(command, {.descriptors = {{worker_socket, Descriptor(std::move(ends->second)).get()},
                                                   {STDERR_FILENO, STDERR_FILENO}},
                                   .environment = environment,
                                   .is_apart = true});
  if (!pid) return pid.error();

  const int socket = ends->first.get();
  auto parent = std::make_shared<WarmParent>(*pid, std::move(ends->first));
  const bool has_answered = wait_for(socket, POLLIN, start_timeout) != 0;
  auto ready = decode_record<ParentReady>(has_answered ? receive_packet(socket) : "");
  if (!ready) return Error{ErrorCode::io, executable + " died while loading " + tool.name()};
  if (ready->version != KCACHE_VERSION) {
    return Error{ErrorCode::io, executable + " is of version " + ready->version + ". Restart kcached"};
  }
  if (!ready->error.empty()) return Error{ErrorCode::io, ready->error};

  parent->compiler_ = std::move(ready->compiler);
  parent->libraries_ = std::move(signatures);
  return parent;
}

WarmParent::~WarmParent() {
  kill(-forker_.group(), SIGKILL);
  waitpid(forker_.pid(), nullptr, 0);
}

void WarmParent::note_new_folder(const std::string& folder) {
  for (auto& [path, signature] : libraries_) path = std::string(folder).append("/").append(file_name(path));
}

bool WarmParent::is_intact() const {
  return std::all_of(libraries_.begin(), libraries_.end(), [](const auto& library) {
    // Removing or replacing a file does not change its mapping.
    const FileSignature now = signature_of(library.first);
    return now == library.second || now.inode != library.second.inode;
  });
}

}  // namespace kcache::core
