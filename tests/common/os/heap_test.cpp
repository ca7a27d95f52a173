#include "common/os/heap.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

namespace kcache::testing {
namespace {

// Takes memory with sbrk(), which leaves a gap in the heap. Then prints what holds_block_size() says of a
// block's header after the gap, and exits.
[[noreturn]] void ask_about_a_header_after_a_gap() {
  constexpr intptr_t gap_bytes = 4096;
  // A block of this size is too small to get a mapping of its own.
  using Block = std::array<size_t, 8000>;
  core::heap_start();
  void* const gap = memset(sbrk(gap_bytes), 0xff, gap_bytes);
  std::vector<std::unique_ptr<Block>> blocks;
  while (blocks.empty() || blocks.back().get() < gap) blocks.push_back(std::make_unique<Block>());

  const auto* header = reinterpret_cast<const size_t*>(blocks.back().get()) - 1;
  fputs(core::holds_block_size(header).has_value() ? "an answer" : "no answer", stderr);
  _exit(0);
}

// The gap is made in a child process, because the other tests need a heap without one.
TEST(Heap, SaysNothingOfAWordAfterAGap) {
  EXPECT_EXIT(ask_about_a_header_after_a_gap(), ::testing::ExitedWithCode(0), "no answer");
}

}  // namespace
}  // namespace kcache::testing
