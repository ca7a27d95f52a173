#pragma once

#include <condition_variable>
#include <mutex>

// With these attributes, Clang checks that data is touched only under its mutex. .ci/tidy.sh runs that check.
// Other compilers ignore them.
#if defined(__clang__)
#define KCACHE_THREAD_SAFETY(attribute) __attribute__((attribute))
#else
#define KCACHE_THREAD_SAFETY(attribute)
#endif
#define KCACHE_GUARDED_BY(mutex) KCACHE_THREAD_SAFETY(guarded_by(mutex))
#define KCACHE_REQUIRES(...) KCACHE_THREAD_SAFETY(requires_capability(__VA_ARGS__))

namespace kcache::core {

// Wraps std::mutex so that Clang's analysis can follow it. The standard library's own has no attributes, and
// Abseil's would be one more library in users' processes.
class KCACHE_THREAD_SAFETY(capability("mutex")) Mutex {
 public:
  void lock() KCACHE_THREAD_SAFETY(acquire_capability()) { mutex_.lock(); }
  void unlock() KCACHE_THREAD_SAFETY(release_capability()) { mutex_.unlock(); }

 private:
  friend class Condition;
  std::mutex mutex_;
};

// Holds a mutex until the end of the scope.
class KCACHE_THREAD_SAFETY(scoped_lockable) Lock {
 public:
  explicit Lock(Mutex& mutex) KCACHE_THREAD_SAFETY(acquire_capability(mutex)) : mutex_(mutex) {
    mutex_.lock();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() KCACHE_THREAD_SAFETY(release_capability()) { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

// This is a condition variable for a Mutex.
class Condition {
 public:
  // This may return without a notification, so call it in a loop.
  void wait(Mutex& mutex) KCACHE_REQUIRES(mutex) {
    std::unique_lock held(mutex.mutex_, std::adopt_lock);
    condition_.wait(held);
    held.release();
  }
  void notify_one() { condition_.notify_one(); }
  void notify_all() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace kcache::core
