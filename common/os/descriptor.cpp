#include "common/os/descriptor.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdlib>

namespace kcache::core {

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0 || number > STDERR_FILENO) return;
  number_ = fcntl(number, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  const int saved = errno;
  close(number);
  errno = saved;
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const int saved = errno;
  close(number_);
  errno = saved;
}

Result<Pipe> make_pipe() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return system_failure("cannot make a pipe", errno);
  return Pipe{Descriptor(ends[0]), Descriptor(ends[1])};
}

// close_range() needs Linux 5.9, and the limit on descriptors may be too high to try every number.
void close_descriptors_from(int first) {
  DIR* listing = opendir("/proc/self/fd");
  if (listing == nullptr) return;
  while (const dirent* entry = readdir(listing)) {
    const auto number = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
    if (number >= first && number != dirfd(listing)) close(number);
  }
  closedir(listing);
}

bool read_exactly(int descriptor, char* into, size_t size) {
  while (size > 0) {
    const ssize_t count = read(descriptor, into, size);
    if (count < 0 && errno == EINTR) continue;
    if (count == 0) errno = 0;
    if (count <= 0) return false;
    into += count;
    size -= static_cast<size_t>(count);
  }
  return true;
}

bool read_to_end(int descriptor, std::string& into) {
  constexpr size_t min_read_bytes = 4096;
  constexpr size_t max_read_bytes = 1 << 20;
  for (;;) {
    const size_t old_size = into.size();
    const size_t room = std::clamp(old_size, min_read_bytes, max_read_bytes);
    into.resize(old_size + room);
    const ssize_t count = read(descriptor, into.data() + old_size, room);
    into.resize(old_size + static_cast<size_t>(std::max<ssize_t>(count, 0)));
    if (count == 0) return true;
    if (count < 0 && errno != EINTR) return false;
  }
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return false;
    bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

short wait_for(int descriptor, short events, std::chrono::milliseconds timeout) {
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + timeout;
  for (;;) {
    pollfd watched{descriptor, events, 0};
    const int ready = poll(&watched, 1, static_cast<int>(std::clamp<int64_t>(timeout.count(), 0, INT_MAX)));
    if (ready >= 0 || errno != EINTR) return watched.revents;
    timeout = std::chrono::ceil<std::chrono::milliseconds>(deadline - steady_clock::now());
  }
}

Result<std::string> read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  if (file && read_to_end(file.get(), content)) return content;
  const int cause = errno;
  return system_failure("cannot read " + path, cause, cause == ENOENT ? ErrorCode::not_found : ErrorCode::io);
}

Result<> write_file(const std::string& path, std::string_view content) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file && write_all(file.get(), content) && close(file.release()) == 0) return {};
  const int cause = errno;
  return system_failure("cannot write " + path, cause);
}

void try_append_to_file(const std::string& path, std::string_view bytes) {
  const Descriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (file) write_all(file.get(), bytes);
}

Result<Descriptor> make_unnamed_file(const std::string& folder) {
  std::string path = folder + "/unnamed-XXXXXX";
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (!file) return system_failure("cannot create a file in " + folder, errno);
  unlink(path.c_str());
  return file;
}

}  // namespace kcache::core
