#include "common/tools/nvrtc/memory/source_buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "common/tools/nvrtc/memory/placeholders.hpp"

namespace kcache::core {

bool SourceBuffer::attach(std::span<const FoundReference> candidates, std::string_view placeholder) {
  for (const FoundReference& reference : candidates) {
    const std::string_view text = reference.text();
    if (text.data() != placeholder.data() && text.starts_with(placeholder) && reference.is_c_string()) {
      references_.push_back(reference);
      ending_ = text.substr(placeholder.size());
    }
  }
  const auto has_this_ending = [&](const FoundReference& other) {
    return other.size == placeholder.size() + ending_.size();
  };
  return !references_.empty() && std::ranges::all_of(references_, has_this_ending);
}

bool SourceBuffer::refresh(const CompilerHeap& heap) {
  references_ = heap.copies_of({data_, size_});
  // This object is on the heap too.
  std::erase_if(references_, [this](const FoundReference& found) { return &found.place->data == &data_; });
  return !references_.empty();
}

bool SourceBuffer::move(std::string_view piece, size_t total_size, bool pauses) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t arrived = arrived_ + piece.size();
  const size_t size = total_size + ending_.size();
  // A paused compiler has already decided that there is another byte, which comes after any byte order mark.
  const size_t awaited = std::max(arrived_, byte_order_mark.size());
  if (is_paused_ && (pauses ? arrived : size) <= awaited) return false;

  void* memory = mmap(nullptr, size + 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return false;
  char* data = static_cast<char*>(memory) + (page - arrived % page);
  std::copy_n(data_, arrived_, data);
  std::ranges::copy(piece, data + arrived_);
  std::ranges::copy(ending_, data + total_size);

  // The instruction that has faulted reads from the old buffer once more.
  if (is_paused_) {
    unprotect();
    std::copy(data + arrived_, data + awaited + 1, data_ + arrived_);
  }
  for (FoundReference& reference : references_) reference.replace({data, size});
  data_ = data;
  size_ = size;
  arrived_ = arrived;
  is_paused_ = pauses;
  return !pauses || mprotect(data_ + arrived_, size_ - arrived_ + 1, PROT_NONE) == 0;
}

void SourceBuffer::complete(std::string_view piece) {
  unprotect();
  std::ranges::copy(piece, data_ + arrived_);
  arrived_ += piece.size();
}

bool SourceBuffer::is_protected(const void* address) const {
  return is_paused_ && address >= data_ + arrived_ && address <= data_ + size_;
}

void SourceBuffer::unprotect() {
  mprotect(data_ + arrived_, size_ - arrived_ + 1, PROT_READ | PROT_WRITE);
  is_paused_ = false;
}

}  // namespace kcache::core
