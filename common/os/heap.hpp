#pragma once

#include <cstddef>

// These functions describe the heap of malloc(), in a process that has a single arena.
namespace kcache::core {

struct HeapFigures {
  // The heap has this size. Before glibc 2.33, a size of 4 GiB or more is reported too small.
  size_t bytes = 0;
  size_t free_bytes_at_top = 0;
  // This many blocks have mappings of their own, outside the heap.
  size_t mapped_blocks = 0;
};

HeapFigures heap_figures();

// Returns the address at which the heap starts. The first call works that out, and is right only if nothing
// but malloc() has moved the end of the heap. So make it before a compiler is loaded.
char* heap_start();

}  // namespace kcache::core
