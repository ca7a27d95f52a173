#include "client/loaded_toolkit.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <functional>
#include <span>

#include "client/fork_safety.hpp"
#include "common/descriptor.hpp"
#include "common/shared_library.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

bool is_mapped(const dl_phdr_info& library, uintptr_t address) {
  return std::any_of(
      library.dlpi_phdr, library.dlpi_phdr + library.dlpi_phnum, [&](const ElfW(Phdr) & segment) {
        return segment.p_type == PT_LOAD && address - (library.dlpi_addr + segment.p_vaddr) < segment.p_memsz;
      });
}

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
  // The dynamic linker does not relocate a table that is read-only, such as the vDSO's. Its address may then
  // lie anywhere: gVisor's vDSO is linked for the top of memory.
  if (!is_mapped(library, strings)) strings += library.dlpi_addr;
  if (!is_mapped(library, strings + *offset)) return {};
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
  // A child would find the lock of this call taken for ever.
  const std::lock_guard lock(state_mutex);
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

// `sibling` is the path that the builtins have if they lie beside NVRTC.
Result<ToolkitFile> builtins_in_use(const std::string& sibling, const std::vector<std::string>& directories,
                                    std::string_view maps) {
  const std::string name = file_name(sibling);
  if (const auto loaded = find_loaded([&](auto /*name*/, auto soname) { return soname == name; })) {
    const auto path = mapped_path(*loaded, maps);
    if (!path) return path.error();
    return ToolkitFile{path->substr(0, path->rfind('/') + 1) + name, {}, *path};
  }
  for (const std::string& directory : directories) {
    std::string path = (directory + '/').append(name);
    if (access(path.c_str(), R_OK) == 0) return ToolkitFile{path, {}};
  }
  return ToolkitFile{sibling, {}};
}

// Whether the soname is the tool's, or what auditwheel makes of that, such as "libnvrtc-1a2b3c4d.so.13".
bool is_soname_of(Tool tool, std::string_view soname) {
  const std::string usual = library_of(tool);
  const std::string stem = usual.substr(0, usual.find('.'));
  if (!soname.starts_with(stem)) return false;
  soname.remove_prefix(stem.size());
  if (soname.starts_with('-'))
    soname.remove_prefix(std::min(soname.find_first_not_of("-0123456789abcdef"), soname.size()));
  return soname.starts_with(".so");
}

// The major and the minor number, or zeros.
std::pair<int, int> nvrtc_version(const std::string& library) {
  std::pair<int, int> version;
  if (const auto opened = SharedLibrary::open({library}))
    opened->call(-1, "nvrtcVersion", &version.first, &version.second);
  return version;
}

}  // namespace

std::vector<std::string> library_search_path(const std::string& name) {
  std::vector<std::string> directories;
  void* handle = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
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

std::optional<LoadedToolkit> LoadedToolkit::find(Tool tool, const std::string& name) {
  auto found = find_loaded([&](std::string_view loaded_as, std::string_view soname) {
    return name.empty() ? is_soname_of(tool, soname) : loaded_as == name;
  });
  if (found) found->tool = tool;
  return found;
}

Result<std::vector<ToolkitFile>> LoadedToolkit::files() const {
  if (!is_soname_of(tool, soname))
    return Error{ErrorCode::unknown_toolkit, name + " is not the usual " + name_of(tool)};
  const auto maps = read_file("/proc/self/maps");
  const auto path = maps ? mapped_path(*this, *maps) : maps.error();
  if (!path) return Error{ErrorCode::unknown_toolkit, path.error().message};
  std::vector<ToolkitFile> files{{*path, {}}};
  if (tool == Tool::nvjitlink) return files;

  const auto [major, minor] = nvrtc_version(name);
  if (major < 12) {
    return Error{ErrorCode::unsupported,
                 "CUDA " + std::to_string(major) + " is not supported. kcache needs CUDA 12 or later"};
  }
  // All builtins beside it are named, as a daemon that is given the folder names them.
  const std::string folder = path->substr(0, path->rfind('/'));
  std::vector<std::string> siblings = builtins_in(folder, std::to_string(major));
  const std::string needed =
      folder + "/libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
  if (std::count(siblings.begin(), siblings.end(), needed) == 0) siblings.push_back(needed);
  const std::vector<std::string> directories = library_search_path(name);
  for (const std::string& sibling : siblings) {
    auto builtins = builtins_in_use(sibling, directories, *maps);
    if (!builtins) return builtins.error();
    files.push_back(std::move(*builtins));
  }
  return files;
}

}  // namespace kcache::core
