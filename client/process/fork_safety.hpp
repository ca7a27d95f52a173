#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "common/base/mutex.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {

// The client runs in processes that fork while other threads use it. NVIDIA's driver forks too, while it
// holds locks of its own, and NVRTC calls the driver. So fork() must never wait for a call into those
// libraries to end.

// An InsideCompiler marks its thread as being inside NVRTC or nvJitLink. If another thread forks meanwhile,
// the child may find the library's own locks taken for ever, and so must not use that copy of the library.
class InsideCompiler {
 public:
  InsideCompiler();
  InsideCompiler(const InsideCompiler&) = delete;
  InsideCompiler& operator=(const InsideCompiler&) = delete;
  ~InsideCompiler();

  static bool is_this_thread();
  // Returns how often this process or an ancestor was forked while another thread was inside a compiler.
  static unsigned interruptions();
};

// A LoadingLibrary marks its thread as being inside dlopen(), whose half-done work a child could not finish.
// A fork() on another thread waits until the mark is gone, but for no more than a second.
class LoadingLibrary {
 public:
  LoadingLibrary();
  LoadingLibrary(const LoadingLibrary&) = delete;
  LoadingLibrary& operator=(const LoadingLibrary&) = delete;
  ~LoadingLibrary();
};

// fork() locks every ForkSafeMutex, so that a child finds the mutex free and the data that it guards
// consistent. The mutex must be static, and so each class has one for all of its objects. Any thread may lock
// it. A thread that holds one must not take another, wait for anything, or call into NVIDIA's libraries.
class ForkSafeMutex : public Mutex {
 public:
  ForkSafeMutex();
  // Only the fork handlers may call these two functions.
  static void lock_all();
  static void unlock_all();

 private:
  // All of these mutexes form a list, in which each points to the one that was constructed before it.
  ForkSafeMutex* const earlier_;
};

// Holds a value that all threads of the process share. It must be static. The value is made at its first use
// and never freed, because programs make calls while they exit.
template <typename T>
class ProcessWide {
 public:
  // Gives access to the value, and holds a ForkSafeMutex meanwhile.
  class Locked {
   public:
    explicit Locked(ProcessWide& owner) : lock_(owner.mutex_) {
      if (owner.value_ == nullptr) owner.value_ = new T();
      value_ = owner.value_;
    }
    T& operator*() const { return *value_; }
    T* operator->() const { return value_; }

   private:
    Lock lock_;
    T* value_;
  };

  Locked lock() { return Locked(*this); }

 private:
  ForkSafeMutex mutex_;
  T* value_ = nullptr;
};

// Returns what the lambda `make` has returned first, which is never freed either. Threads that come at once
// may each call it. A plain static would hold a lock while it is initialised, which a forked child might find
// taken.
template <typename Make, typename T = std::invoke_result_t<Make>>
const T& once(Make make) {
  static constinit std::atomic<const T*> first = nullptr;
  const T* known = first;
  if (known != nullptr) return *known;
  auto made = std::make_unique<const T>(make());
  return first.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

// An UninheritedDescriptor is closed in a forked child, so that the child neither writes to its parent's
// connection nor keeps it open after the parent's death. Any thread may construct or destroy one, but the
// owner must not close it while another thread uses it.
class UninheritedDescriptor {
 public:
  explicit UninheritedDescriptor(Descriptor descriptor);
  UninheritedDescriptor(const UninheritedDescriptor&) = delete;
  UninheritedDescriptor& operator=(const UninheritedDescriptor&) = delete;
  ~UninheritedDescriptor();

  // Returns false in a forked child.
  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int get() const { return descriptor_.get(); }

  // Returns whether the number still refers to the file that was opened. Programs close descriptors that they
  // do not know of, so the number may refer to one of their own files by now.
  bool is_still_ours() const;
  void close();

 private:
  Descriptor descriptor_;
  std::pair<uint64_t, uint64_t> inode_;
};

// Returns a number that changes in a forked child. Code compares it with a saved value to learn that the
// parent's other threads no longer exist.
unsigned fork_generation();

}  // namespace kcache::core
