#pragma once

#include <string>

#include "common/tools/nvrtc/memory/compiler_heap.hpp"

namespace kcache::core {

// Holds the source that NVRTC reads, one byte at a time and only as it needs it. The buffer is placed so that
// the part which has not arrived starts on a new page, and that part is protected. So NVRTC faults at exactly
// the first byte that it has not been given, wherever in the text that is.
//
// Its memory is never freed.
class SourceBuffer {
 public:
  // Finds NVRTC's references to the placeholder among these. Returns false if there are none.
  bool attach(std::span<const FoundReference> candidates, std::string_view placeholder);
  // Finds the references again, as NVRTC may have moved or copied them. Returns false if there are none.
  bool refresh(const CompilerHeap& heap);

  // Points NVRTC at a new buffer for a source of `total_size` bytes, which has the text so far and then
  // `piece`. Returns false if that cannot be done.
  bool move(std::string_view piece, size_t total_size, bool pauses);
  // Puts the last piece into the present buffer.
  void complete(std::string_view piece);

  bool is_protected(const void* address) const;

 private:
  void unprotect();

  std::vector<FoundReference> references_;
  // NVRTC appends this to the source, to include its list of name expressions.
  std::string ending_;
  char* data_ = nullptr;
  // The size includes the ending.
  size_t size_ = 0;
  size_t arrived_ = 0;
  bool is_paused_ = false;
};

}  // namespace kcache::core
