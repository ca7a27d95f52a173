// Fortified headers define some of these functions inline.
#undef _FORTIFY_SOURCE

#include "daemon/worker/hooks.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <map>

#include "common/base/text.hpp"
#include "common/tools/compiler.hpp"
#include "common/tools/daemon_link.hpp"
#include "daemon/worker/page_warming.hpp"

namespace kcache::core {
namespace {

RemoteFiles* remote_files = nullptr;
WorkerTask* worker_task = nullptr;
PrivateFiles* private_files = nullptr;
std::atomic<bool> is_thread_started = false;

// The key is the library's file name. The map is never freed, because libraries call dlopen() while they shut
// down.
std::map<std::string, void*>* allowed_libraries = nullptr;

// The C library reads these from /sys.
long processors_online = 0;
long processors_configured = 0;

template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

bool is_private(const char* path) {
  return private_files != nullptr && private_files->has(path);
}

int remove_file(const char* path) {
  if (remote_files != nullptr && !is_private(path)) decline("the compiler wants to remove ", path);
  return 0;
}

// Returns `memory`. If an allocation has failed during a compile, it ends the worker instead.
void* checked(void* memory, size_t size) {
  if (memory == nullptr && size != 0 && remote_files != nullptr) report_out_of_memory();
  warm_new_heap();
  return memory;
}

int status_of(const char* path, void* into) {
  auto* status = static_cast<struct stat*>(into);
  if (worker_task != nullptr) worker_task->notice(path);
  if (is_private(path)) return private_files->status(path, *status);
  if (remote_files != nullptr) return remote_files->status(path, *status);
  return fstatat(AT_FDCWD, path, status, 0);
}

FILE* open_stream(const char* path, const char* mode) {
  if (remote_files == nullptr) return original<FILE*(const char*, const char*)>("fopen")(path, mode);
  worker_task->notice(path);
  if (is_private(path)) return private_files->open(path);
  if (std::strpbrk(mode, "wa+") != nullptr) decline("the compiler wants to write ", path);
  return remote_files->open(path);
}

const char* take_replacement(const void* destination) {
  StringWatcher::replaced = nullptr;
  return StringWatcher::current->replacement(static_cast<const char*>(destination));
}

}  // namespace

void restrict_libraries(const std::vector<std::string>& libraries) {
  auto* allowed = new std::map<std::string, void*>;
  for (const std::string& path : libraries)
    (*allowed)[file_name(path)] = dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD);
  allowed_libraries = allowed;
}

bool has_started_thread() {
  return is_thread_started;
}

void count_processors() {
  processors_online = sysconf(_SC_NPROCESSORS_ONLN);
  processors_configured = sysconf(_SC_NPROCESSORS_CONF);
}

void serve_compiler_from(RemoteFiles& files, WorkerTask& task) {
  worker_task = &task;
  private_files = task.private_files();
  remote_files = &files;
}

}  // namespace kcache::core

using namespace kcache::core;

// The names and parameters are the C library's.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* memory, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
// NOLINTNEXTLINE(readability-redundant-declaration): only some C libraries declare it.
long __sysconf(int name) noexcept;

void* malloc(size_t size) {
  return checked(__libc_malloc(size), size);
}

void* calloc(size_t count, size_t size) {
  return checked(__libc_calloc(count, size), size);
}

void* realloc(void* memory, size_t size) {
  return checked(__libc_realloc(memory, size), size);
}

void* aligned_alloc(size_t alignment, size_t size) {
  return checked(__libc_memalign(alignment, size), size);
}

int posix_memalign(void** memory, size_t alignment, size_t size) {
  *memory = aligned_alloc(alignment, size);
  return *memory != nullptr ? 0 : ENOMEM;
}

void* mmap(void* address, size_t size, int protection, int flags, int file, off_t offset) {
  void* memory = mmap64(address, size, protection, flags, file, offset);
  if (memory == MAP_FAILED && errno == ENOMEM) checked(nullptr, size);
  return memory;
}

// The next three hooks use relatives that are not hooked. Under their own names, a compiler would turn those
// back into calls of the hooks.
void* libc_rawmemchr(const void* bytes, int letter) __asm__("rawmemchr");
void* libc_memmove(void* to, const void* from, size_t size) __asm__("memmove");

size_t strlen(const char* text) {
  const auto length = static_cast<size_t>(static_cast<const char*>(libc_rawmemchr(text, 0)) - text);
  const char* name = text[0] == '"' ? text + 1 : text;
  if (name[0] != '/' || StringWatcher::current == nullptr ||
      !std::string_view(name, text + length).starts_with(PathMap::stand_in_prefix))
    return length;
  return StringWatcher::current->length_of(text, length, __builtin_return_address(0));
}

void* memcpy(void* to, const void* from, size_t size) {
  if (from == StringWatcher::replaced && size > 0) from = take_replacement(to);
  return libc_memmove(to, from, size);
}

char* strcpy(char* to, const char* from) {
  if (from == StringWatcher::replaced) from = take_replacement(to);
  const auto length = static_cast<size_t>(static_cast<const char*>(libc_rawmemchr(from, 0)) - from);
  return static_cast<char*>(libc_memmove(to, from, length + 1));
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*),
                   void* argument) {
  static auto* const create = original<decltype(pthread_create)>("pthread_create");
  if (remote_files != nullptr) is_thread_started = true;
  const int failure = create(thread, attributes, start, argument);
  if (failure == EAGAIN && remote_files != nullptr) decline("the worker cannot start another thread");
  return failure;
}

int __xstat(int /*version*/, const char* path, struct stat* into) {
  return status_of(path, into);
}

int __xstat64(int /*version*/, const char* path, struct stat64* into) {
  return status_of(path, into);
}

int stat(const char* path, struct stat* into) {
  return status_of(path, into);
}

int stat64(const char* path, struct stat64* into) {
  return status_of(path, into);
}

FILE* fopen(const char* path, const char* mode) {
  return open_stream(path, mode);
}

FILE* fopen64(const char* path, const char* mode) {
  return open_stream(path, mode);
}

int open(const char* path, int flags, ...) {
  if (remote_files != nullptr) decline("the compiler wants to open ", path);
  va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(arguments, mode_t) : 0;
  va_end(arguments);
  return openat(AT_FDCWD, path, flags, mode);
}

int mkstemp(char* path) {
  if (remote_files != nullptr) decline("the compiler wants to write ", path);
  return mkostemp(path, 0);
}

char* ctime(const time_t* time) {
  if (worker_task != nullptr) return worker_task->text_of_time(*time);
  return original<decltype(ctime)>("ctime")(time);
}

int fileno(FILE* stream) {
  if (private_files != nullptr) {
    if (const auto descriptor = private_files->descriptor_of(stream)) return *descriptor;
  }
  return fileno_unlocked(stream);
}

ssize_t write(int file, const void* bytes, size_t size) {
  if (private_files != nullptr) {
    if (const auto count = private_files->write(file, {static_cast<const char*>(bytes), size})) return *count;
  }
  return syscall(SYS_write, file, bytes, size);
}

off64_t lseek64(int file, off64_t offset, int whence) {
  if (private_files != nullptr) {
    if (const auto position = private_files->seek(file)) return *position;
  }
  return syscall(SYS_lseek, file, offset, whence);
}

int unlink(const char* path) {
  return remove_file(path);
}

int remove(const char* path) {
  return remove_file(path);
}

// The C library's abort() sends a signal, which the sandbox forbids even within the process.
void abort() {
  __builtin_trap();
}

char* getcwd(char* into, size_t size) {
  const char* directory = remote_files != nullptr ? remote_files->working_directory().c_str() : "/";
  if (into == nullptr) return strdup(directory);
  if (std::strlen(directory) >= size) {
    errno = ERANGE;
    return nullptr;
  }
  return static_cast<char*>(std::memcpy(into, directory, std::strlen(directory) + 1));
}

void* dlopen(const char* path, int flags) {
  if (allowed_libraries == nullptr) return original<decltype(dlopen)>("dlopen")(path, flags);
  if (path == nullptr) return nullptr;
  const auto library = allowed_libraries->find(file_name(path));
  return library != allowed_libraries->end() ? library->second : nullptr;
}

// The dlopen() above does not count references, so a library must never be closed.
int dlclose(void* /*library*/) {
  return 0;
}

long sysconf(int name) {
  if (processors_configured != 0 && name == _SC_NPROCESSORS_ONLN) return processors_online;
  if (processors_configured != 0 && name == _SC_NPROCESSORS_CONF) return processors_configured;
  return __sysconf(name);
}

int get_nprocs() {
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
