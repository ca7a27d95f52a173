#pragma once

#include <link.h>

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace kcache::core {

// A MappedLibrary reads the tables of a library or program in this process's memory. It is a view, which is
// valid while the library stays loaded.
struct MappedLibrary {
  using Segment = ElfW(Phdr);

  // Returns the segment of this type that holds the address, or null.
  const Segment* segment_at(uintptr_t address, uint32_t type = PT_LOAD) const;
  // Returns a number from the dynamic section, such as DT_RELASZ.
  std::optional<uintptr_t> dynamic_number(int64_t tag) const;
  // Returns a table that the dynamic section points to, such as DT_STRTAB, or null.
  const void* dynamic_table(int64_t tag) const;
  std::string_view soname() const;
  // Returns the names of the libraries that this one is linked to.
  std::vector<std::string_view> needed() const;

  // This is the name by which the dynamic linker knows the library. It is empty for the program.
  const char* name = "";
  uintptr_t base = 0;
  std::span<const Segment> segments;
  // These count the libraries that the process has loaded and unloaded so far.
  uint64_t loads = 0;
  uint64_t unloads = 0;
};

// Calls `visit` for each library until it returns true. It must not load a library or take a ForkSafeMutex.
void visit_mapped_libraries(std::function<bool(const MappedLibrary&)> visit);

// Replaces a word in the library's data, unless another thread has changed it. Returns whether it did.
bool replace_word(const MappedLibrary& library, uintptr_t address, void* expected, void* value);

// Calls `replacement_for` with the name of each symbol that the library imports, and with the address that it
// has for it now. The library then uses the address that is returned.
void replace_imports(const MappedLibrary& library,
                     const std::function<void*(std::string_view name, void* now)>& replacement_for);

}  // namespace kcache::core
