#include "common/os/heap.hpp"

#include <malloc.h>
#include <unistd.h>

#include <cstdint>

#include "common/base/units.hpp"

namespace kcache::core {

void keep_freed_buffers() {
  mallopt(M_MMAP_THRESHOLD, static_cast<int>(8 * mebibyte));
  mallopt(M_TRIM_THRESHOLD, static_cast<int>(16 * mebibyte));
}

HeapFigures heap_figures() {
#if __GLIBC_PREREQ(2, 33)
  const struct mallinfo2 taken = mallinfo2();
  return {taken.arena, taken.keepcost, taken.hblks};
#else
  const struct mallinfo taken = mallinfo();
  return {static_cast<unsigned>(taken.arena), static_cast<unsigned>(taken.keepcost),
          static_cast<unsigned>(taken.hblks)};
#endif
}

char* heap_start() {
  static char* const start = static_cast<char*>(sbrk(0)) - heap_figures().bytes;
  return start;
}

std::optional<bool> holds_block_size(const size_t* word) {
  // The addresses and sizes of blocks are multiples of 16. The lowest bit of a header is set if the block
  // before it is in use.
  constexpr size_t alignment = 16;
  constexpr size_t least_block_size = 32;
  const bool may_be_header = reinterpret_cast<uintptr_t>(word) % alignment != 0;
  const size_t* const header = may_be_header ? word : word + 1;
  if (*word % alignment > 1 || header >= sbrk(0)) return false;
  if (!may_be_header && *header % alignment != 0) return false;

  const auto end = static_cast<size_t>(reinterpret_cast<const char*>(header) - heap_start());
  for (size_t at = end % alignment; at < end;) {
    const size_t size = *reinterpret_cast<const size_t*>(heap_start() + at) / alignment * alignment;
    // malloc() puts a smaller block before memory that someone else has taken with sbrk().
    if (size < least_block_size) return std::nullopt;
    if (size > end - at) return false;
    at += size;
  }
  return true;
}

}  // namespace kcache::core
