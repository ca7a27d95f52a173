#include "common/tools/nvrtc/memory/compiler_heap.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/os/heap.hpp"
#include "common/tools/daemon_link.hpp"

namespace kcache::core {

// A block may end with a leftover address of the text, and malloc() may keep a size after it that equals the
// text's. Those two words are no reference, and changing them would damage the heap.
void FoundReference::replace(TextReference now) {
  if (*place == TextReference{data, size}) {
    const std::optional<bool> is_block_size = holds_block_size(&place->size);
    if (!is_block_size) report_unfit("the heap has a gap");
    if (!*is_block_size) *place = now;
  }
  data = now.data;
  size = now.size;
}

CompilerHeap::CompilerHeap() : start_(heap_start()) {
  const HeapFigures heap = heap_figures();
  is_whole_ = heap.mapped_blocks == 0 && start_ + heap.bytes == sbrk(0);
  // The last block in use may extend a little into the free one's header.
  constexpr size_t margin = 32;
  end_ = static_cast<char*>(sbrk(0)) - heap.free_bytes_at_top + std::min(margin, heap.free_bytes_at_top);
}

template <typename Accepts>
std::vector<FoundReference> CompilerHeap::find_pairs(Accepts accepts) const {
  std::vector<FoundReference> found;
  const std::span<uintptr_t> all = words();
  for (uintptr_t& word : all.first(all.size() - 1)) {
    auto* pair = reinterpret_cast<TextReference*>(&word);
    if (accepts(*pair)) found.push_back({pair->size, pair->data, pair});
  }
  return found;
}

std::vector<FoundReference> CompilerHeap::references(size_t least_size) const {
  const auto range = static_cast<size_t>(end_ - start_);
  return find_pairs([heap = *this, least_size, range](const TextReference& pair) {
    return pair.size - least_size < range && heap.holds(pair.data, pair.size) && pair.data[pair.size] == '\0';
  });
}

std::vector<FoundReference> CompilerHeap::copies_of(TextReference reference) const {
  return find_pairs([reference](const TextReference& pair) { return pair == reference; });
}

std::span<uintptr_t> CompilerHeap::words() const {
  return {reinterpret_cast<uintptr_t*>(start_), static_cast<size_t>(end_ - start_) / sizeof(uintptr_t)};
}

std::vector<char*> CompilerHeap::find(std::string_view text) const {
  std::vector<char*> places;
  const std::string_view all(start_, end_);
  for (size_t at = all.find(text); at != std::string_view::npos; at = all.find(text, at + 1)) {
    if (start_ + at != text.data()) places.push_back(start_ + at);
  }
  return places;
}

}  // namespace kcache::core
