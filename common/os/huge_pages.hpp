#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <string>

#include "common/base/units.hpp"

namespace kcache::core {

// Makes room for `more` bytes that are about to be appended. With small pages, the faults of a large buffer
// take several times as long as the copy, so this asks for huge ones. The kernel is free to ignore that.
inline void reserve_more(std::string& text, size_t more) {
  if (text.capacity() - text.size() >= more) return;
  text.reserve(text.size() + more);
  constexpr size_t huge_page = 2 * mebibyte;
  if (text.capacity() < 2 * huge_page) return;
  const size_t skipped = -reinterpret_cast<uintptr_t>(text.data()) % huge_page;
  madvise(text.data() + skipped, (text.capacity() - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
}

}  // namespace kcache::core
