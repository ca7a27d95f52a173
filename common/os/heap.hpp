#pragma once

#include <cstddef>
#include <optional>

namespace kcache::core {

// Has malloc() keep freed buffers of some megabytes for their next use. A loop over such buffers would
// otherwise spend more time on page faults than on its work.
void keep_freed_buffers();

// The remaining functions describe the heap of malloc(), in a process that has a single arena.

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

// Returns whether malloc() keeps a block's size in this word. It does so in the header before each block, and
// in the last word of a free block. The result is empty if the heap has a gap before the word. The function
// may walk over all the blocks before the word, so nothing may allocate or free meanwhile.
std::optional<bool> holds_block_size(const size_t* word);

}  // namespace kcache::core
