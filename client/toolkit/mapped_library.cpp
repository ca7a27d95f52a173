#include "client/toolkit/mapped_library.hpp"

#include <algorithm>

#include "client/process/fork_safety.hpp"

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
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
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
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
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

}  // namespace kcache::core
