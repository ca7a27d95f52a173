#include "common/tools/nvrtc/memory/program_name_copies.hpp"

#include <gtest/gtest.h>

#include <array>
#include <list>
#include <memory>

#include "common/os/heap.hpp"
#include "common/tools/nvrtc/memory/placeholders.hpp"

namespace kcache::testing {
namespace {

using core::TextReference;

// This must be worked out before any thread has an arena of its own.
[[maybe_unused]] const char* const start_of_heap = core::heap_start();

// This is what NVRTC has on the heap for the name of a program in the folder "sub/". With that folder, the
// placeholder's length is 0x111, which is also what malloc() keeps in the header of a block of 0x108 bytes.
struct NameInMemory {
  NameInMemory() {
    core::file_name_placeholder().copy(std::ranges::copy(std::string_view("sub/"), name).out,
                                       sizeof name - 5);
    for (const char letter : std::string_view(name))
      node.hash = node.hash * 33 + static_cast<uint32_t>(letter);
  }

  // The freed table of one test must not be found by the next.
  ~NameInMemory() { explicit_bzero(&bucket_count, sizeof bucket_count); }

  char before[16] = {};
  char name[0x112] = {};
  TextReference reference{name, sizeof name - 1};
  struct Node {
    Node* next;
    const char* const* name;
    uint32_t hash;
  } node{nullptr, &reference.data, 0};
  Node* bucket = &node;
  uint32_t bucket_count = 1;
  uint32_t node_count = 1;
  Node** buckets = &bucket;
};

void rename_to(const std::string& file_name) {
  core::ProgramNameCopies copies("sub/");
  const core::CompilerHeap heap;
  ASSERT_TRUE(copies.attach(heap, heap.references(core::placeholder_tag.size())));
  copies.rename(file_name);
}

TEST(RenamingAProgram, LeavesABlockHeaderAloneThatFollowsAPointerToTheName) {
  const auto memory = std::make_unique<NameInMemory>();
  // With its two links, each element of this list fills a block of 0x108 bytes.
  std::list<std::array<const char*, 31>> blocks;
  TextReference* lookalike = nullptr;
  // Blocks are taken in pairs, until the second directly follows the first and has such a header.
  while (lookalike == nullptr) {
    auto* first = reinterpret_cast<char*>(&blocks.emplace_back().back());
    auto* second = reinterpret_cast<char*>(&blocks.emplace_back().back());
    auto* last_word_and_header = reinterpret_cast<TextReference*>(first);
    if (second == first + 0x110 && last_word_and_header->size == 0x111) lookalike = last_word_and_header;
  }
  lookalike->data = memory->name;
  ASSERT_EQ(*lookalike, memory->reference);

  rename_to("dir.cu");
  EXPECT_EQ(std::string_view(memory->reference.data, memory->reference.size), "sub/dir.cu");
  // The header is put back, so that a failure does not end the process.
  EXPECT_EQ(std::exchange(lookalike->size, 0x111), 0x111U);
}

TEST(RenamingAProgram, LeavesANumberAloneThatIsOnlyTheDistanceToTheEndOfTheName) {
  const auto memory = std::make_unique<NameInMemory>();
  const size_t distance = sizeof memory->before + memory->reference.size;
  const auto lookalike = std::make_unique<TextReference>(TextReference{memory->before, distance});

  rename_to("dir.cu");
  EXPECT_EQ(std::string_view(memory->reference.data, memory->reference.size), "sub/dir.cu");
  EXPECT_EQ(lookalike->size, distance);
}

}  // namespace
}  // namespace kcache::testing
