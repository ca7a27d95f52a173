#include "common/tools/worker_messages.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

namespace kcache::core {
namespace {

// Holds the arguments of one sendmsg() or recvmsg() call, with room for two descriptors. It points into
// itself, so it stays on the stack of the calling thread.
struct Packet {
  Packet(const char* data, size_t size) : bytes{const_cast<char*>(data), size} {
    header.msg_iov = &bytes;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }

  iovec bytes;
  alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))] = {};
  msghdr header{};
};

}  // namespace

bool send_packet(int socket, std::string_view bytes, std::vector<int> attached) {
  Packet packet(bytes.data(), bytes.size());
  std::erase(attached, -1);
  if (!attached.empty()) {
    cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(attached.size() * sizeof(int));
    std::memcpy(CMSG_DATA(rights), attached.data(), attached.size() * sizeof(int));
  } else {
    packet.header.msg_controllen = 0;
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &packet.header, MSG_NOSIGNAL)) >= 0;
}

std::string receive_packet(int socket, std::vector<Descriptor>* attached) {
  constexpr size_t max_packet_bytes = 8192;
  std::string bytes(max_packet_bytes, '\0');
  Packet packet(bytes.data(), bytes.size());
  if (attached == nullptr) packet.header.msg_controllen = 0;
  const ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet.header, MSG_CMSG_CLOEXEC));
  if (size <= 0) return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  if (attached != nullptr && rights != nullptr) {
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      attached->emplace_back(number);
    }
  }

  bytes.resize(static_cast<size_t>(size));
  return bytes;
}

}  // namespace kcache::core
