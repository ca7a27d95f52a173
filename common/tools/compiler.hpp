#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdio>
#include <ctime>
#include <memory>
#include <optional>

#include "common/os/shared_library.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// Serves files that exist only inside a worker, because kcache's own options make the compiler use them. The
// worker's hooks of the C library ask it first, on the compiler's thread.
class PrivateFiles {
 public:
  virtual ~PrivateFiles() = default;

  virtual bool has(std::string_view path) const = 0;
  // These two act like stat() and fopen(), for a path that has() accepts.
  virtual int status(std::string_view path, struct stat& into) const = 0;
  virtual FILE* open(std::string_view path) = 0;
  // These three act like fileno(), write() and lseek(). They return nothing for a file that is not private.
  virtual std::optional<int> descriptor_of(const FILE* stream) const = 0;
  virtual std::optional<ssize_t> write(int file, std::string_view bytes) = 0;
  virtual std::optional<off64_t> seek(int file) const = 0;
};

// Feeds a compiler its text in pieces. The memory after a piece is protected, so the compiler faults when it
// wants more, and the worker's handler of that fault makes the snapshot.
class PiecewiseInput {
 public:
  virtual ~PiecewiseInput() = default;

  // The first piece comes before WorkerTask::run(), and each later one while the compiler is paused.
  virtual void take(Piece piece) = 0;
  // Returns whether a fault at this address is the pause.
  virtual bool is_pause(const void* address) const = 0;
  // Runs once in a new snapshot. After it, the next piece may be that of another request.
  virtual SnapshotFit prepare_snapshot() = 0;
  // Returns whether the compiler now knows the program by this name.
  virtual bool is_program(std::string_view name) const = 0;
};

// Lets a tool change a text while its compiler copies it. The worker's hooks of strlen(), memcpy() and
// strcpy() call the one that is `current`. The compiler calls those all the time, so the hooks pass on only
// what can matter.
class StringWatcher {
 public:
  // Acts like strlen(), for a text that starts with a stand-in, or with a quotation mark and a stand-in.
  // `caller` is the address in the compiler to which the call returns.
  virtual size_t length_of(const char* text, size_t length, const void* caller) = 0;

  static inline StringWatcher* current = nullptr;
  // The next copy from `replaced` is made from the text that replacement() returns.
  static inline const void* replaced = nullptr;
  virtual const char* replacement(const char* destination) = 0;

 protected:
  ~StringWatcher() = default;
};

// Runs a tool once inside a sandboxed worker. The worker's main thread owns it and calls run(). The other
// calls come from the worker's hooks of the C library, on the compiler's thread.
class WorkerTask {
 public:
  virtual ~WorkerTask() = default;

  virtual CompileOutput run() = 0;

  // Returns the names of headers that the compiler has in memory, and looks for on disk all the same.
  virtual std::vector<std::string> names_in_memory() const { return {}; }
  // Returns whether the compiler looks for a file of this name although it never reads one.
  virtual bool is_made_up_name(std::string_view /*name*/) const { return false; }
  // Tells the task that the compiler is about to look at this path.
  virtual void notice(std::string_view /*path*/) {}
  // Returns null unless the input is in pieces.
  virtual PiecewiseInput* piecewise_input() { return nullptr; }
  // Returns null if the task has no private files.
  virtual PrivateFiles* private_files() { return nullptr; }
  // Acts like ctime(). The time is in no key, so by default this declines the request.
  virtual char* text_of_time(const std::time_t& /*time*/) { decline("the compiler wants the time"); }
};

// Calls a tool's library, which Tool::load() has loaded into this process. The library stays loaded until the
// process ends. The caller of Tool::load() owns this, and any thread may call it.
class Compiler {
 public:
  virtual ~Compiler() = default;

  virtual CompilerInfo info() const = 0;
  // Runs a valid request in the caller's own process, with the caller's own paths.
  virtual CompileOutput run(const Request& request) const = 0;
  // Runs something trivial in a warm parent. The first run in a process is the slowest, and workers inherit
  // the saving.
  virtual CompileOutput warm_up() const = 0;
  // `input` must outlive the task. Returns null if `input.tool_input` is malformed.
  virtual std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const = 0;
};

// Calls a library in the way that NVRTC, nvJitLink and libNVVM have in common.
class NvidiaCompiler : public Compiler {
 protected:
  // A function that the library lacks gives the status `missing`.
  NvidiaCompiler(SharedLibrary library, int missing) : library_(library), missing_(missing) {}

  // Turns a name such as "CreateProgram" into the library's symbol.
  virtual std::string symbol_of(const std::string& function) const = 0;
  bool has_symbol(const std::string& symbol) const { return library_.find(symbol) != nullptr; }

  template <typename... Arguments>
  int invoke(const std::string& function, Arguments... arguments) const {
    return library_.call(missing_, symbol_of(function), arguments...);
  }

  // Returns an output such as "PTX", or an empty string if there is none.
  std::string output(void* handle, const std::string& what) const {
    size_t size = 0;
    if (invoke("Get" + what + "Size", handle, &size) != status_success || size == 0) return {};
    std::string bytes(size, '\0');
    if (invoke("Get" + what, handle, bytes.data()) != status_success) return {};
    return bytes;
  }

 private:
  const SharedLibrary library_;
  const int missing_;
};

}  // namespace kcache::core
