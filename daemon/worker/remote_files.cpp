#include "daemon/worker/remote_files.hpp"

#include <stdio_ext.h>

#include <cerrno>
#include <filesystem>

#include "common/files/name_probes.hpp"
#include "common/tools/daemon_link.hpp"

namespace kcache::core {
namespace {

constexpr ino_t first_directory_inode = ino_t{1} << 31;

// The worker sends what it has passed in batches of this size, so that waiting requests can check it
// meanwhile.
constexpr size_t passed_batch_bytes = 8192;
ino_t directory_inode(const std::string& path) {
  return first_directory_inode + (std::hash<std::string>()(path) >> 1);
}

void describe(mode_t type, ino_t inode, struct stat& into) {
  into = {};
  into.st_dev = 1;
  into.st_ino = inode;
  into.st_nlink = 1;
  into.st_mode = type | 0755;
}

// NVRTC may open a path, find that it is not a regular file, and close it again. Only other readers, such as
// ptxas with an options file, would go on to read, and that declines the request.
FILE* open_unreadable_stream() {
  cookie_io_functions_t functions{};
  functions.read = [](void* /*cookie*/, char* /*into*/, size_t /*size*/) -> ssize_t {
    decline("the compiler reads from something that is not a regular file");
  };
  return fopencookie(nullptr, "r", functions);
}

}  // namespace

RemoteFiles::RemoteFiles(const WorkerInput& input, WorkerTask& task)
    : invocation_(input.invocation),
      task_(task),
      pieces_(task.piecewise_input()),
      program_directory_((std::filesystem::path(invocation_.working_directory) / invocation_.name)
                             .lexically_normal()
                             .parent_path()) {
  for (std::string& name : task.names_in_memory()) header_names_.insert(std::move(name));
}

int RemoteFiles::status(const char* path, struct stat& into) {
  const Lock lock(mutex_);
  if (!files_.contains(path)) {
    const bool is_answered = answer_locally(path, into);
    if (is_answered) return into.st_ino != 0 ? 0 : -1;
  }
  const ServedFile& file = fetch(path);
  if (const int error_number = errno_of_kind(file.kind)) {
    errno = error_number;
    return -1;
  }
  if (file.kind != FileKind::regular) {
    describe(file.kind == FileKind::directory ? S_IFDIR : S_IFCHR, directory_inode(path), into);
    return 0;
  }
  describe(S_IFREG, file.identity + 1, into);
  into.st_size = static_cast<off_t>(file.content.size());
  into.st_mtim.tv_sec = file.mtime_seconds;
  return 0;
}

FILE* RemoteFiles::open(const char* path) {
  const Lock lock(mutex_);
  const ServedFile& file = fetch(path);
  if (const int error_number = errno_of_kind(file.kind)) {
    errno = error_number;
    return nullptr;
  }
  if (file.kind != FileKind::regular) return open_unreadable_stream();
  FILE* stream = fmemopen(const_cast<char*>(file.content.data()), file.content.size(), "r");
  // Only one thread reads the stream, a byte at a time, so locking it would only cost time.
  if (stream != nullptr) __fsetlocking(stream, FSETLOCKING_BYCALLER);
  return stream;
}

// NVRTC looks at some paths in every compile, only to tell names apart. Answering them here lets a
// kernel that includes no file probe none. Returns whether the path was answered. A zero inode in `into` then
// means that it is absent.
bool RemoteFiles::answer_locally(const std::string& path, struct stat& into) {
  const std::string& here = invocation_.working_directory;
  const bool is_here = path == "." || path == here || (!path.empty() && path == invocation_.pwd);
  if (is_here || path == program_directory_ || PathMap::is_in_padding(path)) {
    describe(S_IFDIR, directory_inode(is_here ? here : path), into);
    return true;
  }
  // Some releases put the working directory in front of relative names.
  const std::string name = path.starts_with(here + '/') ? path.substr(here.size() + 1) : path;
  const bool is_own = task_.is_made_up_name(name);
  const bool is_source = !invocation_.file_times && (is_program(name) || is_program(path));
  const bool is_header = !invocation_.file_times && !found_a_file_ && header_names_.contains(name);
  if (is_header) assumed_absent_.push_back(path);
  into = {};
  errno = ENOENT;
  return is_own || is_source || is_header;
}

bool RemoteFiles::is_program(const std::string& name) const {
  return pieces_ != nullptr ? pieces_->is_program(name) : name == invocation_.name;
}

const ServedFile& RemoteFiles::fetch(const std::string& path) {
  if (const auto known = files_.find(path); known != files_.end()) return known->second;
  if (path.empty()) return files_[path];
  if (auto offer = offers_.extract(path)) return pass(path, std::move(offer.mapped()));
  const std::string_view directory = absent_directories_.find(path);
  if (directory.empty()) return ask_daemon(path);
  return pass(files_.size() < max_exact_probes ? path : std::string(directory), {});
}

// Records a probe that needs no answer from the daemon.
const ServedFile& RemoteFiles::pass(const std::string& path, ServedFile&& file) {
  const auto [known, is_new] = files_.try_emplace(path, std::move(file));
  found_a_file_ = found_a_file_ || known->second.kind == FileKind::regular;
  if (is_new) unsent_ += frame(FrameType::passed, path);
  if (unsent_.size() >= passed_batch_bytes) send_to_daemon(std::exchange(unsent_, {}));
  return known->second;
}

const ServedFile& RemoteFiles::ask_daemon(const std::string& path) {
  send_to_daemon(std::exchange(unsent_, {}) + frame(FrameType::probe, path));
  ServedFile& wanted = files_[path];
  for (ServedFile& file : receive_record<std::vector<ServedFile>>(FrameType::files)) {
    if (!file.absent_directory.empty()) absent_directories_.add(file.absent_directory);
    ServedFile& place = file.path == path ? wanted : offers_[file.path];
    place = std::move(file);
  }
  found_a_file_ = found_a_file_ || (wanted.kind == FileKind::regular && !is_name_probe(path));
  return wanted;
}

std::string RemoteFiles::take_unsent() {
  const Lock lock(mutex_);
  return std::exchange(unsent_, {});
}

void RemoteFiles::forget_offers() {
  const Lock lock(mutex_);
  for (auto& [path, file] : offers_) explicit_bzero(file.content.data(), file.content.size());
  offers_.clear();
  absent_directories_ = {};
}

// NVRTC treats an in-memory header and an included file as the same file, if the header's name happens to
// lead to that file on disk. That can only have mattered if the compile found a file on disk.
std::string RemoteFiles::finish() {
  const Lock lock(mutex_);
  if (!found_a_file_) assumed_absent_.clear();
  for (const std::string& name : assumed_absent_) {
    const ServedFile& on_disk = fetch(name);
    if (on_disk.kind != FileKind::regular) continue;
    for (const auto& [path, file] : files_) {
      if (path != name && file.kind == FileKind::regular && file.identity == on_disk.identity) {
        decline("an in-memory header is also included from disk, as ", path);
      }
    }
  }
  return std::exchange(unsent_, {});
}

}  // namespace kcache::core
