#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstring>
#include <filesystem>
#include <vector>

#include "client/toolkit/background_use.hpp"
#include "common/base/record.hpp"
#include "common/os/descriptor.hpp"

// dlopen() has no such hook. But it links a library and all that this one needs before it runs any
// constructor, and then runs those of the last one needed first. So two libraries without code are made in
// memory. One has the hook as its constructor, and the other needs the real library and then that one.
namespace kcache::core {
namespace {

#if defined(__aarch64__)
constexpr Elf64_Half own_machine = EM_AARCH64;
#else
constexpr Elf64_Half own_machine = EM_X86_64;
#endif

// The file has these fields, and then its strings.
struct EmptyLibrary {
  Elf64_Ehdr header;
  Elf64_Phdr segments[3];
  Elf64_Dyn dynamic[8];
  Elf64_Sym no_symbol;
  // This is an address in the process, so it needs no relocation.
  void (*constructor)();
};

// `needed` has at most two paths.
Descriptor make_empty_library(const std::vector<std::string>& needed, void (*constructor)()) {
  EmptyLibrary file{};
  file.constructor = constructor;
  Elf64_Dyn* entry = file.dynamic;
  std::string strings(1, '\0');
  for (const std::string& path : needed) {
    *entry++ = {DT_NEEDED, {strings.size()}};
    strings.append(path).push_back('\0');
  }
  *entry++ = {DT_STRTAB, {sizeof file}};
  *entry++ = {DT_STRSZ, {strings.size()}};
  *entry++ = {DT_SYMTAB, {offsetof(EmptyLibrary, no_symbol)}};
  *entry++ = {DT_INIT_ARRAY, {offsetof(EmptyLibrary, constructor)}};
  *entry = {DT_INIT_ARRAYSZ, {constructor != nullptr ? sizeof constructor : 0}};

  const size_t size = sizeof file + strings.size();
  constexpr size_t dynamic = offsetof(EmptyLibrary, dynamic);
  constexpr Elf64_Word as_data = PF_R | PF_W;
  file.segments[0] = {PT_LOAD, as_data, 0, 0, 0, size, size, static_cast<size_t>(getpagesize())};
  file.segments[1] = {PT_DYNAMIC, as_data, dynamic, dynamic, 0, sizeof file.dynamic, sizeof file.dynamic, 0};
  // Without this segment, the process's stacks would be made executable.
  file.segments[2] = {PT_GNU_STACK, as_data, 0, 0, 0, 0, 0, 0};

  constexpr unsigned char identity[] = {ELFMAG0,    ELFMAG1,     ELFMAG2,   ELFMAG3,
                                        ELFCLASS64, ELFDATA2LSB, EV_CURRENT};
  std::memcpy(file.header.e_ident, identity, sizeof identity);
  file.header.e_type = ET_DYN;
  file.header.e_machine = own_machine;
  file.header.e_version = EV_CURRENT;
  file.header.e_ehsize = sizeof file.header;
  file.header.e_phoff = offsetof(EmptyLibrary, segments);
  file.header.e_phentsize = sizeof(Elf64_Phdr);
  file.header.e_phnum = std::size(file.segments);

  Descriptor made(memfd_create("kcache-loading", MFD_CLOEXEC));
  if (!made || !write_all(made.get(), std::string(bytes_of(file)) + strings)) return {};
  return made;
}

// A debugger opens each library by its path, and would take /proc/self for its own folder.
std::string path_of_descriptor(const Descriptor& file) {
  std::error_code error;
  return std::filesystem::canonical("/proc/self", error).string() + "/fd/" + std::to_string(file.get());
}

}  // namespace

void load_with_hook(const std::string& library, void (*before_constructors)()) {
  if (dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr) return;
  const Descriptor hook = make_empty_library({}, before_constructors);
  const Descriptor both = make_empty_library({library, path_of_descriptor(hook)}, nullptr);
  void* const loaded =
      hook && both ? dlopen(path_of_descriptor(both).c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (loaded == nullptr) return;
  // This handle keeps the library when the other two go, whose paths may soon lead to other files.
  dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  dlclose(loaded);
}

}  // namespace kcache::core
