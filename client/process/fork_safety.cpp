#include "client/process/fork_safety.hpp"

#include <pthread.h>
#include <sys/stat.h>

#include <thread>
#include <unordered_set>

namespace kcache::core {
namespace {

// These counts cover the marks of all threads. They rise only under `mutex`, so no mark is set while a fork
// is under way.
struct Marks {
  Mutex mutex;
  std::atomic<unsigned> compiling = 0;
  std::atomic<unsigned> loading = 0;
};

// This set holds every live UninheritedDescriptor. Its mutex is the only one that may be taken under a
// ForkSafeMutex, so fork() takes it last.
struct DescriptorSet {
  Mutex mutex;
  // The set is never freed, because handles may be destroyed after this file's statics.
  std::unordered_set<UninheritedDescriptor*>* all KCACHE_GUARDED_BY(mutex) = nullptr;
};

constinit Marks marks;
thread_local unsigned own_compiling = 0;
thread_local unsigned own_loading = 0;
constinit DescriptorSet descriptors;
// The list grows only while the library is being loaded.
constinit ForkSafeMutex* newest_mutex = nullptr;
// These two counts change only in a new child, which has one thread.
unsigned interrupted_compiles = 0;
unsigned generation = 0;

std::pair<uint64_t, uint64_t> inode_of(int descriptor) {
  struct stat status {};
  fstat(descriptor, &status);
  return {status.st_dev, status.st_ino};
}

// The three fork handlers pass held locks to each other, which Clang's analysis cannot follow.
KCACHE_THREAD_SAFETY(no_thread_safety_analysis) void before_fork() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  marks.mutex.lock();
  while (marks.loading > own_loading && std::chrono::steady_clock::now() < deadline) {
    marks.mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    marks.mutex.lock();
  }
  ForkSafeMutex::lock_all();
  descriptors.mutex.lock();
}

KCACHE_THREAD_SAFETY(no_thread_safety_analysis) void in_parent() {
  descriptors.mutex.unlock();
  ForkSafeMutex::unlock_all();
  marks.mutex.unlock();
}

KCACHE_THREAD_SAFETY(no_thread_safety_analysis) void in_child() {
  if (descriptors.all != nullptr) {
    for (UninheritedDescriptor* descriptor : *descriptors.all) descriptor->close();
  }
  ++generation;
  // Only the forking thread exists in the child, so the marks of all other threads are dropped.
  const unsigned compiling_at_fork = marks.compiling.exchange(own_compiling);
  if (compiling_at_fork > own_compiling) ++interrupted_compiles;
  marks.loading = own_loading;
  in_parent();
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

ForkSafeMutex::ForkSafeMutex() : earlier_(std::exchange(newest_mutex, this)) {}

KCACHE_THREAD_SAFETY(no_thread_safety_analysis) void ForkSafeMutex::lock_all() {
  for (ForkSafeMutex* mutex = newest_mutex; mutex != nullptr; mutex = mutex->earlier_) mutex->lock();
}

KCACHE_THREAD_SAFETY(no_thread_safety_analysis) void ForkSafeMutex::unlock_all() {
  for (ForkSafeMutex* mutex = newest_mutex; mutex != nullptr; mutex = mutex->earlier_) mutex->unlock();
}

InsideCompiler::InsideCompiler() {
  const Lock lock(marks.mutex);
  ++marks.compiling;
  ++own_compiling;
}

InsideCompiler::~InsideCompiler() {
  --marks.compiling;
  --own_compiling;
}

bool InsideCompiler::is_this_thread() {
  return own_compiling > 0;
}

unsigned InsideCompiler::interruptions() {
  return interrupted_compiles;
}

LoadingLibrary::LoadingLibrary() {
  const Lock lock(marks.mutex);
  ++marks.loading;
  ++own_loading;
}

LoadingLibrary::~LoadingLibrary() {
  --marks.loading;
  --own_loading;
}

UninheritedDescriptor::UninheritedDescriptor(Descriptor descriptor)
    : descriptor_(std::move(descriptor)), inode_(inode_of(get())) {
  const Lock lock(descriptors.mutex);
  if (descriptors.all == nullptr) descriptors.all = new std::unordered_set<UninheritedDescriptor*>;
  descriptors.all->insert(this);
}

UninheritedDescriptor::~UninheritedDescriptor() {
  const Lock lock(descriptors.mutex);
  descriptors.all->erase(this);
  close();
}

bool UninheritedDescriptor::is_still_ours() const {
  return descriptor_ && inode_of(get()) == inode_;
}

void UninheritedDescriptor::close() {
  if (!is_still_ours()) descriptor_.release();
  descriptor_ = Descriptor();
}

unsigned fork_generation() {
  return generation;
}

}  // namespace kcache::core
