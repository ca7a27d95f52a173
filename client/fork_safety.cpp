#include "client/fork_safety.hpp"

#include <pthread.h>
#include <sys/stat.h>

#include <unordered_set>

namespace kcache::core {
namespace {

// A steady stream of compiles must not hold a fork back for ever.
constexpr pthread_rwlock_t open_barrier = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t barrier = open_barrier;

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
  pthread_rwlock_wrlock(&barrier);
  state_mutex.lock();
  descriptors_mutex.lock();
}

void in_parent() {
  descriptors_mutex.unlock();
  state_mutex.unlock();
  pthread_rwlock_unlock(&barrier);
}

void in_child() {
  if (descriptors != nullptr) {
    for (UninheritedDescriptor* descriptor : *descriptors) descriptor->close();
  }
  ++generation;
  descriptors_mutex.unlock();
  state_mutex.unlock();
  barrier = open_barrier;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, in_parent, in_child);
}

}  // namespace

constinit std::mutex state_mutex;

ForkBarrier::ForkBarrier() {
  pthread_rwlock_rdlock(&barrier);
}

ForkBarrier::~ForkBarrier() {
  pthread_rwlock_unlock(&barrier);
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
