#include "client/toolkit/library_patching.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>

#include "client/process/fork_safety.hpp"

// This file works on addresses throughout.
// NOLINTBEGIN(performance-no-int-to-ptr)
namespace kcache::core {
namespace {

// This mutex guards no data. It keeps two threads from changing the protection of one page.
ForkSafeMutex protection_mutex;

}  // namespace

bool replace_word(const MappedLibrary& library, uintptr_t address, void* expected, void* value) {
  const auto* segment = library.segment_at(address);
  if (segment == nullptr || (segment->p_flags & PF_W) == 0 || address % sizeof value != 0) return false;
  // The dynamic linker makes the whole pages of this segment read-only once it has filled them in.
  const auto page_size = static_cast<uintptr_t>(getpagesize());
  const uintptr_t page = address - address % page_size;
  const auto* sealed = library.segment_at(address, PT_GNU_RELRO);
  const bool is_read_only =
      sealed != nullptr && page + page_size <= library.base + sealed->p_vaddr + sealed->p_memsz;
  const Lock lock(protection_mutex);
  if (is_read_only && mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0)
    return false;
  const bool is_replaced =
      std::atomic_ref(*reinterpret_cast<void**>(address)).compare_exchange_strong(expected, value);
  if (is_read_only) mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ);
  return is_replaced;
}

void replace_imports(const MappedLibrary& library,
                     const std::function<void*(std::string_view, void*)>& replacement_for) {
  const auto* symbols = static_cast<const Elf64_Sym*>(library.dynamic_table(DT_SYMTAB));
  const auto* strings = static_cast<const char*>(library.dynamic_table(DT_STRTAB));
  for (const auto& [table_tag, size_tag] :
       {std::pair(DT_JMPREL, DT_PLTRELSZ), std::pair(DT_RELA, DT_RELASZ)}) {
    const auto* table = static_cast<const Elf64_Rela*>(library.dynamic_table(table_tag));
    if (table == nullptr || symbols == nullptr || strings == nullptr) continue;
    for (const Elf64_Rela& entry :
         std::span(table, library.dynamic_number(size_tag).value_or(0) / sizeof *table)) {
      const size_t index = ELF64_R_SYM(entry.r_info);
      if (index == 0 || entry.r_addend != 0 || symbols[index].st_shndx != SHN_UNDEF) continue;
      const uintptr_t slot = library.base + entry.r_offset;
      if (slot % sizeof(void*) != 0) continue;
      void* now = std::atomic_ref(*reinterpret_cast<void**>(slot)).load();
      void* wanted = replacement_for(strings + symbols[index].st_name, now);
      if (wanted != now) replace_word(library, slot, now, wanted);
    }
  }
}

}  // namespace kcache::core
// NOLINTEND(performance-no-int-to-ptr)
