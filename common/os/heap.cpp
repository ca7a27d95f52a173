#include "common/os/heap.hpp"

#include <malloc.h>
#include <unistd.h>

namespace kcache::core {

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

}  // namespace kcache::core
