#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

namespace kcache::core {

// NVRTC refers to a text in its memory by an address that is followed by a size.
struct TextReference {
  bool operator==(const TextReference&) const = default;

  const char* data;
  size_t size;
};

// A search also finds references in freed memory, which any later allocation may overwrite. So this keeps the
// value that was found, and changes the place only while it still has that value.
struct FoundReference {
  std::string_view text() const { return {data, size}; }
  // Returns whether the text has no NUL before its end.
  bool is_c_string() const { return std::strlen(data) == size; }
  void replace(TextReference now);

  // The size comes first, so that a search does not take these two for a reference.
  size_t size;
  const char* data;
  TextReference* place;
};

// Searches the heap of a worker, where NVRTC keeps all its state. It is a view of the heap as it is now, and
// lives on the stack of the compiler's thread while the compiler waits for kcache.
class CompilerHeap {
 public:
  CompilerHeap();

  // Returns false if malloc() has taken memory from anywhere else, which a search would not cover.
  bool is_whole() const { return is_whole_; }
  bool holds(const void* address, size_t size) const {
    const auto* first = static_cast<const char*>(address);
    return first >= start_ && first < end_ && size < static_cast<size_t>(end_ - first);
  }
  std::span<uintptr_t> words() const;

  // Returns each place that has this text, other than `text` itself.
  std::vector<char*> find(std::string_view text) const;

  // Returns each pair of words that could refer to a text on the heap of at least this size. Most do not.
  std::vector<FoundReference> references(size_t least_size) const;
  // Returns each pair of words that is equal to this reference.
  std::vector<FoundReference> copies_of(TextReference reference) const;

 private:
  template <typename Accepts>
  std::vector<FoundReference> find_pairs(Accepts accepts) const;

  char* start_ = nullptr;
  // The free memory at the top of the heap is left out.
  char* end_ = nullptr;
  bool is_whole_ = false;
};

}  // namespace kcache::core
