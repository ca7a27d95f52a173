#pragma once

// A page fault costs a worker several microseconds, and a compile takes thousands of them. These functions
// have the kernel map many pages at once instead. Before Linux 5.14 it cannot, and the faults are taken one
// by one.
namespace kcache::core {

// A warm parent calls this once it has loaded its libraries.
void note_libraries();

// Returns when the daemon sends something. Until then it maps the libraries, and copies the heap that this
// process shares with its parent.
void wait_as_spare();

// The hook of malloc() calls this, so that each step by which the heap grows is mapped at once.
void warm_new_heap();

}  // namespace kcache::core
