#include "common/tools/nvrtc/memory/compiler_heap.hpp"

#include <gtest/gtest.h>

#include <array>
#include <memory>

namespace kcache::testing {
namespace {

// Takes three blocks that follow each other on the heap. They are too large for malloc()'s caches.
class ReplacingAReference : public ::testing::Test {
 protected:
  // A block's size includes its header, which is one word.
  static constexpr size_t block_size = 0x500;
  using Block = std::array<size_t, block_size / sizeof(size_t) - 1>;

  ReplacingAReference() {
    blocks_.reserve(1000);
    while (blocks_.size() < 3 || !follows(1, 2) || !follows(2, 3))
      blocks_.push_back(std::make_unique<Block>());
  }

  // The blocks are counted from the newest, which is 1.
  std::unique_ptr<Block>& block(size_t age) { return blocks_[blocks_.size() - age]; }
  bool follows(size_t later, size_t earlier) {
    return reinterpret_cast<char*>(block(later).get()) ==
           reinterpret_cast<char*>(block(earlier).get()) + block_size;
  }

  // Puts a reference into the last two words of the middle block. Its size is that of the block.
  core::FoundReference reference_at_the_end() {
    auto* place = reinterpret_cast<core::TextReference*>(block(2)->data() + block(2)->size() - 2);
    *place = {"text", block_size};
    return {place->size, place->data, place};
  }

  std::vector<std::unique_ptr<Block>> blocks_;
};

TEST_F(ReplacingAReference, ChangesTheLastWordOfABlockInUse) {
  core::FoundReference found = reference_at_the_end();
  found.replace({"other", 5});
  EXPECT_EQ(found.place->size, 5U);
}

TEST_F(ReplacingAReference, LeavesTheSizeAtTheEndOfAFreeBlockAlone) {
  core::FoundReference found = reference_at_the_end();
  block(2).reset();
  found.replace({"other", 5});
  // The size is put back, so that a failure does not end the process.
  const size_t size = std::exchange(found.place->size, block_size);
  EXPECT_EQ(size, block_size);
}

}  // namespace
}  // namespace kcache::testing
