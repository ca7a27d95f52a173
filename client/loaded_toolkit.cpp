#include "client/loaded_toolkit.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <charconv>
#include <functional>
#include <span>

#include "common/descriptor.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

std::string_view soname_of(const dl_phdr_info& library) {
  uintptr_t strings = 0;
  std::optional<uintptr_t> offset;
  for (const ElfW(Phdr) & segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
    if (segment.p_type != PT_DYNAMIC) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    for (const auto* entry = reinterpret_cast<const ElfW(Dyn)*>(library.dlpi_addr + segment.p_vaddr);
         entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
      if (entry->d_tag == DT_SONAME) offset = entry->d_un.d_val;
    }
  }
  if (strings == 0 || !offset) return {};
  // The dynamic linker does not relocate a table that is read-only, such as the vDSO's.
  if (strings < library.dlpi_addr) strings += library.dlpi_addr;
  return reinterpret_cast<const char*>(strings + *offset);  // NOLINT(performance-no-int-to-ptr)
}

using Match = std::function<bool(std::string_view name, std::string_view soname)>;

std::optional<LoadedToolkit> find_loaded(const Match& match) {
  std::optional<LoadedToolkit> found;
  std::function<int(const dl_phdr_info&)> visit = [&](const dl_phdr_info& library) {
    const std::string_view soname = soname_of(library);
    if (!match(library.dlpi_name, soname)) return 0;
    found = {Tool::nvrtc, library.dlpi_name, std::string(soname),
             reinterpret_cast<uintptr_t>(library.dlpi_phdr)};
    return 1;
  };
  dl_iterate_phdr([](dl_phdr_info* library, size_t /*size*/,
                     void* function) { return (*static_cast<decltype(visit)*>(function))(*library); },
                  &visit);
  return found;
}

// Only the kernel knows whether the library's path still leads to the file that is mapped.
Result<std::string> mapped_path(const LoadedToolkit& library, std::string_view maps) {
  while (!maps.empty()) {
    const std::string_view line = maps.substr(0, maps.find('\n'));
    maps.remove_prefix(std::min(line.size() + 1, maps.size()));
    uintptr_t start = 0;
    uintptr_t end = 0;
    const char* dash = std::from_chars(line.begin(), line.end(), start, 16).ptr;
    if (dash != line.end()) std::from_chars(dash + 1, line.end(), end, 16);
    if (library.address < start || library.address >= end) continue;
    if (contains(line, "/") && !line.ends_with(" (deleted)")) return std::string(line.substr(line.find('/')));
  }
  return Error{ErrorCode::unknown_toolkit, library.name + " has been replaced since this process loaded it"};
}

// Where the library's own calls of dlopen() look, in order.
std::vector<std::string> search_path(const std::string& name) {
  std::vector<std::string> directories;
  void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  Dl_serinfo sizes{};
  if (handle != nullptr && dlinfo(handle, RTLD_DI_SERINFOSIZE, &sizes) == 0) {
    std::vector<Dl_serinfo> room(sizes.dls_size / sizeof sizes + 1, sizes);
    const Dl_serpath* paths = room[0].dls_serpath;
    const unsigned count = dlinfo(handle, RTLD_DI_SERINFO, room.data()) == 0 ? sizes.dls_cnt : 0;
    for (unsigned index = 0; index < count; ++index) directories.emplace_back(paths[index].dls_name);
  }
  if (handle != nullptr) dlclose(handle);
  return directories;
}

Result<std::string> builtins_in_use(const std::string& sibling, const std::vector<std::string>& directories,
                                    std::string_view maps) {
  const std::string name = file_name(sibling);
  if (const auto loaded = find_loaded([&](auto /*name*/, auto soname) { return soname == name; })) {
    const auto path = mapped_path(*loaded, maps);
    if (!path) return path.error();
    // It must go by its soname, and the mapped file may have a longer name.
    return path->substr(0, path->rfind('/') + 1) + name;
  }
  for (const std::string& directory : directories) {
    std::string path = (directory + '/').append(name);
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return sibling;
}

}  // namespace

std::optional<LoadedToolkit> LoadedToolkit::find(Tool tool, const std::string& name) {
  const std::string prefix = library_of(tool) + '.';
  auto found = find_loaded([&](std::string_view loaded_as, std::string_view soname) {
    return name.empty() ? soname.starts_with(prefix) : loaded_as == name;
  });
  if (found) found->tool = tool;
  return found;
}

Result<ToolkitFiles> LoadedToolkit::files() const {
  const auto maps = read_file("/proc/self/maps");
  const auto path = maps ? mapped_path(*this, *maps) : maps.error();
  auto files = path ? toolkit_of_library(*path, tool, soname.substr(soname.rfind('.') + 1)) : path.error();
  if (!files) return Error{ErrorCode::unknown_toolkit, files.error().message};
  if (!soname.starts_with(library_of(tool)))
    return Error{ErrorCode::unknown_toolkit, name + " is not the usual " + name_of(tool)};
  const std::vector<std::string> directories = search_path(name);
  for (size_t index = 1; index < files->libraries.size(); ++index) {
    const auto builtins = builtins_in_use(files->libraries[index], directories, *maps);
    if (!builtins) return builtins.error();
    files->libraries[index] = *builtins;
  }
  return files;
}

}  // namespace kcache::core
