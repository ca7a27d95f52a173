#pragma once

#include <cstdint>
#include <mutex>

#include "common/descriptor.hpp"

namespace kcache::core {

// The client lives in processes that fork while other threads use it. fork() waits for each of
// these, so that a child finds everything whole. Nest them only in the order of this file.

// Held around calls into libraries whose own locks a child would find taken for ever. Any number of
// threads may hold one, but no thread two.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();
};

// Guards all that threads share. Never held while waiting for anything.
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
