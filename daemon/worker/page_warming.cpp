#include "daemon/worker/page_warming.hpp"

#include <link.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <vector>

#include "common/base/units.hpp"
#include "common/os/heap.hpp"
#include "common/os/linux_interfaces.hpp"
#include "common/tools/worker_messages.hpp"

// The C library keeps the end of the heap here.
// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier)
extern "C" void* __curbrk;

namespace kcache::core {
namespace {

struct Segment {
  uintptr_t start = 0;
  uintptr_t end = 0;
  int advice = 0;
};

std::vector<Segment> library_segments;
std::atomic<uintptr_t> warmed_heap_end = UINTPTR_MAX;

uintptr_t heap_end() {
  return reinterpret_cast<uintptr_t>(__curbrk);
}

void populate(const Segment& segment) {
  const uintptr_t start = segment.start - segment.start % static_cast<uintptr_t>(getpagesize());
  // NOLINTNEXTLINE(performance-no-int-to-ptr): these are addresses.
  madvise(reinterpret_cast<void*>(start), segment.end - start, segment.advice);
}

bool has_message(int flags) {
  char byte = 0;
  return recv(worker_socket, &byte, 1, MSG_PEEK | flags) >= 0;
}

void warm_pages() {
  std::vector<Segment> segments = library_segments;
  segments.push_back({reinterpret_cast<uintptr_t>(heap_start()), heap_end(), populate_for_writing});
  constexpr uintptr_t step = mebibyte;
  for (const Segment& segment : segments) {
    for (uintptr_t start = segment.start; start < segment.end; start += step) {
      if (has_message(MSG_DONTWAIT)) return;
      populate({start, std::min(start + step, segment.end), segment.advice});
    }
  }
}

}  // namespace

void note_libraries() {
  const auto add_segments = [](dl_phdr_info* library, size_t /*size*/, void* /*unused*/) {
    for (const auto& header : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (header.p_type != PT_LOAD || (header.p_flags & PF_W) != 0) continue;
      const uintptr_t start = library->dlpi_addr + header.p_vaddr;
      library_segments.push_back({start, start + header.p_memsz, populate_for_reading});
    }
    return 0;
  };
  dl_iterate_phdr(add_segments, nullptr);
  warmed_heap_end = heap_end();
}

void wait_as_spare() {
  prctl(PR_SET_NAME, "kcache-spare");
  warm_pages();
  has_message(/*flags=*/0);
  prctl(PR_SET_NAME, "kcache-worker");
}

void warm_new_heap() {
  const uintptr_t warmed = warmed_heap_end.load(std::memory_order_relaxed);
  if (heap_end() <= warmed) return;
  const uintptr_t end = heap_end();
  warmed_heap_end.store(end, std::memory_order_relaxed);
  // A larger step is for one large block, which may never be used in full.
  constexpr uintptr_t largest_step = 6 * mebibyte;
  if (end - warmed <= largest_step) populate({warmed, end, populate_for_writing});
}

}  // namespace kcache::core
