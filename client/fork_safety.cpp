#include "client/fork_safety.hpp"

#include <pthread.h>
#include <sys/stat.h>

#include <atomic>
#include <thread>
#include <unordered_set>

namespace kcache::core {
namespace {

// Each pair counts the marks of all threads, and those of this one. The totals rise under state_mutex.
std::atomic<unsigned> all_compiling = 0;
thread_local unsigned own_compiling = 0;
std::atomic<unsigned> all_loading = 0;
thread_local unsigned own_loading = 0;
unsigned interrupted_compiles = 0;

std::mutex descriptors_mutex;
// Never freed: handles may be destroyed after this file's statics.
std::unordered_set<UninheritedDescriptor*>* descriptors = nullptr;
unsigned generation = 0;

std::pair<uint64_t, uint64_t> inode_of(int descriptor) {
  struct stat status {};
  fstat(descriptor, &status);
  return {status.st_dev, status.st_ino};
}

void before_fork() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  state_mutex.lock();
  while (all_loading > own_loading && std::chrono::steady_clock::now() < deadline) {
    state_mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
    state_mutex.lock();
  }
  descriptors_mutex.lock();
}

void in_parent() {
  descriptors_mutex.unlock();
  state_mutex.unlock();
}

void in_child() {
  if (descriptors != nullptr) {
    for (UninheritedDescriptor* descriptor : *descriptors) descriptor->close();
  }
  ++generation;
  if (all_compiling.exchange(own_compiling) > own_compiling) ++interrupted_compiles;
  all_loading = own_loading;
  descriptors_mutex.unlock();
  state_mutex.unlock();
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

constinit std::mutex state_mutex;

InsideCompiler::InsideCompiler() {
  const std::lock_guard lock(state_mutex);
  ++all_compiling;
  ++own_compiling;
}

InsideCompiler::~InsideCompiler() {
  --all_compiling;
  --own_compiling;
}

bool InsideCompiler::is_this_thread() {
  return own_compiling > 0;
}

unsigned InsideCompiler::interruptions() {
  return interrupted_compiles;
}

LoadingLibrary::LoadingLibrary() {
  const std::lock_guard lock(state_mutex);
  ++all_loading;
  ++own_loading;
}

LoadingLibrary::~LoadingLibrary() {
  --all_loading;
  --own_loading;
}

UninheritedDescriptor::UninheritedDescriptor(Descriptor descriptor)
    : descriptor_(std::move(descriptor)), inode_(inode_of(get())) {
  const std::lock_guard lock(descriptors_mutex);
  if (descriptors == nullptr) descriptors = new std::unordered_set<UninheritedDescriptor*>;
  descriptors->insert(this);
}

UninheritedDescriptor::~UninheritedDescriptor() {
  const std::lock_guard lock(descriptors_mutex);
  descriptors->erase(this);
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
