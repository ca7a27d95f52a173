#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "common/os/descriptor.hpp"

// A seccomp filter stops each system call of the compiler's processes that names a path, until this process
// has seen it. Unlike hooks in the C library, this also sees the dynamic linker, and unlike ptrace, it leaves
// signals and debuggers alone.
//
// libseccomp is not used, as it would be loaded into every program that uses libkcache.so.
namespace kcache::core {

struct SeenCall {
  // A call is `unclear` if its path cannot be known, or if it lets a process learn things in another way.
  enum class Kind { reads, asks_status, lists, starts, writes, unclear };
  struct Opening {
    int flags = 0;
    mode_t mode = 0;
  };

  pid_t thread = 0;
  Kind kind = Kind::unclear;
  // For an unclear call, this says what it did.
  std::string path;
  // This is set for a call of open().
  std::optional<Opening> opening = {};
  // For a call that renames or links a file to `path`, this is the path that the file has had so far.
  std::string former_path = {};
};

// Says why not, if this kernel is too old to watch calls.
Result<> check_kernel_can_watch_calls();
// Also finds what else is in the way, such as a container's rules, by trying it on a child.
Result<> try_watching_calls();

// Puts the filter on the calling thread and on all that it starts. Returns the descriptor for CallTaker,
// which reports POLLHUP once all of them have gone. On failure, errno is set for cannot_watch_calls().
Descriptor watch_own_calls();
Error cannot_watch_calls(int error_number);

// Takes the stopped calls. A process that is forked later can take over, even if this one is killed.
class CallTaker {
 public:
  // This gets each path of a call. If it returns a file, that becomes the result of the call, which must be
  // an open(). Otherwise the call goes on unchanged.
  using Handler = std::function<Descriptor(const SeenCall&)>;

  CallTaker();
  CallTaker(const CallTaker&) = delete;
  CallTaker& operator=(const CallTaker&) = delete;
  ~CallTaker();

  // Handles the next stopped call. After an error the call has gone on without the handler's file.
  Result<> take(int watcher, const Handler& handle) const;
  // Lets the call go on that another process had taken when it died, if there is one.
  void resume_taken_call(int watcher) const;

 private:
  struct Notification;
  // This lies in shared memory.
  Notification* taken_;
};

}  // namespace kcache::core
