#include "common/tools/nvrtc/scratch_files.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "common/tools/daemon_link.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view pch_path = "/.kcache/precompiled.pch";
constexpr std::string_view times_path = "/.kcache/times.csv";
// This descriptor is never really open. NVRTC writes the table with a C++ stream, which bypasses its FILE and
// uses the descriptor.
constexpr int times_descriptor = worker_pch + 2;

void* heap = nullptr;

int ignore_seek(void* /*cookie*/, off64_t* /*offset*/, int /*whence*/) {
  return 0;
}

ScratchFiles& files_of(void* cookie) {
  return *static_cast<ScratchFiles*>(cookie);
}

}  // namespace

void ScratchFiles::reserve_heap() {
  heap = mmap(nullptr, heap_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

std::vector<std::string> ScratchFiles::options() const {
  std::vector<std::string> options;
  if (input_.wants_phases) options.push_back(std::string("--time=").append(times_path));
  if (input_.pch == PchUse::none) return options;
  const char* flag = input_.pch == PchUse::create ? "--create-pch=" : "--use-pch=";
  options.push_back(std::string(flag).append(pch_path));
  // If templates were instantiated in the precompiled header, an overload that is declared after the includes
  // would be ignored.
  options.insert(options.end(), {"--instantiate-templates-in-pch=false", "--pch-messages=false"});
  return options;
}

bool ScratchFiles::has(std::string_view path) const {
  if (path == times_path) return input_.wants_phases;
  return input_.pch != PchUse::none && (path == pch_path || path.starts_with(temporary_folder));
}

int ScratchFiles::status(std::string_view path, struct stat& into) const {
  into = {};
  into.st_mode = S_IFREG | 0600;
  into.st_size = input_.pch == PchUse::use ? static_cast<off_t>(input_.pch_bytes) : 0;
  if (path == pch_path && (input_.pch == PchUse::use || pch_is_open_)) return 0;
  errno = ENOENT;
  return -1;
}

FILE* ScratchFiles::open_heap() {
  cookie_io_functions_t functions{};
  functions.seek = ignore_seek;
  functions.write = [](void* /*cookie*/, const char* /*bytes*/, size_t size) {
    return static_cast<ssize_t>(size);
  };
  heap_stream_ = fopencookie(this, "w+", functions);
  return heap_stream_;
}

FILE* ScratchFiles::open(std::string_view path) {
  if (path == times_path) return open_times();
  if (path == pch_path) return open_pch();
  return open_heap();
}

FILE* ScratchFiles::open_times() {
  cookie_io_functions_t functions{};
  functions.seek = ignore_seek;
  functions.close = [](void* cookie) {
    files_of(cookie).times_stream_ = nullptr;
    return 0;
  };
  times_stream_ = fopencookie(this, "w+", functions);
  return times_stream_;
}

FILE* ScratchFiles::open_pch() {
  cookie_io_functions_t functions{};
  functions.read = [](void* cookie, char* into, size_t size) {
    const ssize_t count = pread(worker_pch, into, size, files_of(cookie).pch_position_);
    if (count < 0) decline("the precompiled header cannot be read");
    files_of(cookie).pch_position_ += count;
    return count;
  };
  functions.write = [](void* cookie, const char* bytes, size_t size) {
    ScratchFiles& files = files_of(cookie);
    const auto count = static_cast<ssize_t>(size);
    const bool fits = files.pch_position_ + size <= files.input_.pch_bytes;
    const bool is_written = fits && pwrite(worker_pch, bytes, size, files.pch_position_) == count;
    if (!is_written) decline("there is no room for the precompiled header");
    files.pch_position_ += count;
    return count;
  };
  functions.seek = [](void* cookie, off64_t* offset, int whence) {
    off64_t& position = files_of(cookie).pch_position_;
    if (whence == SEEK_END) decline("the compiler seeks from the end of the precompiled header");
    if (whence == SEEK_CUR) *offset += position;
    position = *offset;
    return 0;
  };
  functions.close = [](void* cookie) {
    files_of(cookie).pch_stream_ = nullptr;
    return 0;
  };
  pch_position_ = 0;
  pch_is_open_ = true;
  pch_stream_ = fopencookie(this, input_.pch == PchUse::create ? "w" : "r", functions);
  return pch_stream_;
}

std::optional<int> ScratchFiles::descriptor_of(const FILE* stream) const {
  if (stream == pch_stream_) return worker_pch;
  if (stream == times_stream_) return times_descriptor;
  if (stream == heap_stream_) return heap_descriptor;
  return std::nullopt;
}

std::optional<FILE*> ScratchFiles::open_descriptor(int file) {
  if (file != heap_descriptor) return std::nullopt;
  return open_heap();
}

std::optional<ssize_t> ScratchFiles::write(int file, std::string_view bytes) {
  if (!is_times(file)) return std::nullopt;
  times_ += bytes;
  return static_cast<ssize_t>(bytes.size());
}

std::optional<off64_t> ScratchFiles::seek(int file) const {
  if (!is_times(file)) return std::nullopt;
  return 0;
}

bool ScratchFiles::is_times(int file) const {
  return file == times_descriptor && input_.wants_phases;
}

std::optional<void*> ScratchFiles::map(void* address, size_t size, int protection, int flags,
                                       int file) const {
  if (input_.pch == PchUse::none) return std::nullopt;
  // A mapping of exactly this size is the heap, which goes to the reserved address.
  if (address == nullptr && size == heap_bytes && heap != MAP_FAILED)
    return mmap64(heap, size, protection, flags | MAP_FIXED | MAP_NORESERVE, -1, 0);
  if (file == heap_descriptor) return mmap64(address, size, protection, flags | MAP_ANONYMOUS, -1, 0);
  return std::nullopt;
}

}  // namespace kcache::core
