#include "client/toolkit/mapped_library.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "client/process/fork_safety.hpp"

// This file works on addresses throughout.
// NOLINTBEGIN(performance-no-int-to-ptr)
namespace kcache::core {
namespace {

// This mutex guards no data. It keeps fork() from running during dl_iterate_phdr(), whose lock the child
// would find taken for ever.
ForkSafeMutex library_list_mutex;

using Dynamic = ElfW(Dyn);

std::span<const Dynamic> dynamic_section(const MappedLibrary& library) {
  const auto segment =
      std::ranges::find(library.segments, uint32_t{PT_DYNAMIC}, &MappedLibrary::Segment::p_type);
  if (segment == library.segments.end()) return {};
  const auto* entries = reinterpret_cast<const Dynamic*>(library.base + segment->p_vaddr);
  size_t count = 0;
  while (entries[count].d_tag != DT_NULL) ++count;
  return {entries, count};
}

std::string_view string_at(const MappedLibrary& library, uintptr_t offset) {
  const auto* strings = static_cast<const char*>(library.dynamic_table(DT_STRTAB));
  if (strings == nullptr || library.segment_at(reinterpret_cast<uintptr_t>(strings) + offset) == nullptr)
    return {};
  return strings + offset;
}

// This mutex guards no data. It keeps two threads from changing the protection of one page.
ForkSafeMutex protection_mutex;

}  // namespace

const MappedLibrary::Segment* MappedLibrary::segment_at(uintptr_t address, uint32_t type) const {
  for (const Segment& segment : segments) {
    if (segment.p_type == type && address - (base + segment.p_vaddr) < segment.p_memsz) return &segment;
  }
  return nullptr;
}

std::optional<uintptr_t> MappedLibrary::dynamic_number(int64_t tag) const {
  const std::span entries = dynamic_section(*this);
  const auto found = std::ranges::find(entries, tag, &Dynamic::d_tag);
  return found != entries.end() ? std::optional(found->d_un.d_val) : std::nullopt;
}

const void* MappedLibrary::dynamic_table(int64_t tag) const {
  auto address = dynamic_number(tag);
  if (!address) return nullptr;
  // The dynamic linker does not relocate a table that is read-only, such as the vDSO's. Its address may then
  // lie anywhere: gVisor's vDSO is linked for the top of memory.
  if (segment_at(*address) == nullptr) *address += base;
  return segment_at(*address) != nullptr ? reinterpret_cast<const void*>(*address) : nullptr;
}

std::string_view MappedLibrary::soname() const {
  const auto offset = dynamic_number(DT_SONAME);
  return offset ? string_at(*this, *offset) : "";
}

std::vector<std::string_view> MappedLibrary::needed() const {
  std::vector<std::string_view> names;
  for (const Dynamic& entry : dynamic_section(*this)) {
    if (entry.d_tag == DT_NEEDED) names.push_back(string_at(*this, entry.d_un.d_val));
  }
  return names;
}

void visit_mapped_libraries(std::function<bool(const MappedLibrary&)> visit) {
  const auto call = [](dl_phdr_info* info, size_t /*size*/, void* function) {
    const MappedLibrary library{info->dlpi_name,
                                info->dlpi_addr,
                                {info->dlpi_phdr, info->dlpi_phnum},
                                info->dlpi_adds,
                                info->dlpi_subs};
    return (*static_cast<decltype(visit)*>(function))(library) ? 1 : 0;
  };
  const Lock lock(library_list_mutex);
  dl_iterate_phdr(call, &visit);
}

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
