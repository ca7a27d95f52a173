#pragma once

#include <cstdint>
#include <mutex>

#include "common/descriptor.hpp"

namespace kcache::core {

// The client lives in processes that fork while other threads use it. NVIDIA's driver forks too, while it
// holds locks of its own, and NVRTC calls the driver. So fork() must never wait for a call into those
// libraries to end.

// Marks this thread as being inside NVRTC or nvJitLink. A child that another thread forks meanwhile may find
// the library's own locks taken for ever, and so must not use that copy of it.
class InsideCompiler {
 public:
  InsideCompiler();
  InsideCompiler(const InsideCompiler&) = delete;
  InsideCompiler& operator=(const InsideCompiler&) = delete;
  ~InsideCompiler();

  static bool is_this_thread();
  // How often this process or an ancestor was forked while another thread was inside.
  static unsigned interruptions();
};

// Marks this thread as being inside dlopen(), whose half-done work a child could not finish. Another
// thread's fork() waits for that, but for no more than a second.
class LoadingLibrary {
 public:
  LoadingLibrary();
  LoadingLibrary(const LoadingLibrary&) = delete;
  LoadingLibrary& operator=(const LoadingLibrary&) = delete;
  ~LoadingLibrary();
};

// Guards all that threads share. fork() takes it, so it is never held while waiting for anything, or across
// a call into NVIDIA's libraries.
extern std::mutex state_mutex;

// A descriptor that is closed in a forked child, which so neither talks on its parent's connection
// nor keeps it open after the parent's death.
class UninheritedDescriptor {
 public:
  explicit UninheritedDescriptor(Descriptor descriptor);
  UninheritedDescriptor(const UninheritedDescriptor&) = delete;
  UninheritedDescriptor& operator=(const UninheritedDescriptor&) = delete;
  ~UninheritedDescriptor();

  // False in a child.
  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int get() const { return descriptor_.get(); }

  // Programs close descriptors that they do not know of, and the number may be one of their files by now.
  bool is_still_ours() const;
  void close();

 private:
  Descriptor descriptor_;
  std::pair<uint64_t, uint64_t> inode_;
};

// Changes in a child, in which the parent's other threads do not exist.
unsigned fork_generation();

}  // namespace kcache::core
