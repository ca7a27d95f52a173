#include "client/toolkit/loaded_toolkit.hpp"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <functional>

#include "client/toolkit/mapped_library.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/shared_library.hpp"

namespace kcache::core {
namespace {

using Match = std::function<bool(std::string_view name, std::string_view soname)>;

std::optional<LoadedToolkit> find_loaded(const Match& match) {
  std::optional<LoadedToolkit> found;
  visit_mapped_libraries([&](const MappedLibrary& library) {
    const std::string_view soname = library.soname();
    if (!match(library.name, soname)) return false;
    found = {nullptr, library.name, std::string(soname),
             reinterpret_cast<uintptr_t>(library.segments.data())};
    return true;
  });
  return found;
}

// Returns the library's path according to `maps`, the text of /proc/self/maps. Only the kernel knows whether
// the path still leads to the file that is mapped.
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

// Returns the companion that is loaded, or else the one that would be loaded. `sibling` is the path that the
// companion has if it lies beside the tool's library.
Result<ToolkitFile> companion_in_use(const std::string& sibling, const std::vector<std::string>& directories,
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

// Returns whether the soname is the tool's, either unchanged or as auditwheel renames it, such as
// "libnvrtc-1a2b3c4d.so.13".
bool is_soname_of(const Tool& tool, std::string_view soname) {
  const std::string library = tool.library();
  const std::string stem = library.substr(0, library.find('.'));
  if (!soname.starts_with(stem)) return false;
  soname.remove_prefix(stem.size());
  if (soname.starts_with('-'))
    soname.remove_prefix(std::min(soname.find_first_not_of("-0123456789abcdef"), soname.size()));
  return soname.starts_with(".so");
}

}  // namespace

std::vector<std::string> library_search_path(const std::string& name) {
  std::vector<std::string> directories;
  void* handle = dlopen(name.empty() ? nullptr : name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return directories;
  Dl_serinfo sizes{};
  if (dlinfo(handle, RTLD_DI_SERINFOSIZE, &sizes) == 0) {
    // dlinfo() needs an aligned buffer of dls_size bytes that starts with a copy of `sizes`.
    std::vector<Dl_serinfo> buffer(sizes.dls_size / sizeof sizes + 1, sizes);
    const Dl_serpath* paths = buffer[0].dls_serpath;
    if (dlinfo(handle, RTLD_DI_SERINFO, buffer.data()) == 0) {
      for (unsigned index = 0; index < sizes.dls_cnt; ++index)
        directories.emplace_back(paths[index].dls_name);
    }
  }
  dlclose(handle);
  return directories;
}

std::optional<LoadedToolkit> LoadedToolkit::find(const Tool& tool, const std::string& name) {
  auto found = find_loaded([&](std::string_view loaded_as, std::string_view soname) {
    return name.empty() ? is_soname_of(tool, soname) : loaded_as == name;
  });
  if (found) found->tool = &tool;
  return found;
}

Result<std::vector<ToolkitFile>> LoadedToolkit::files() const {
  if (!is_soname_of(*tool, soname))
    return Error{ErrorCode::unknown_toolkit, name + " is not the usual " + tool->name()};
  const auto maps = read_file("/proc/self/maps");
  if (!maps) return Error{ErrorCode::unknown_toolkit, maps.error().message};
  const auto path = mapped_path(*this, *maps);
  if (!path) return Error{ErrorCode::unknown_toolkit, path.error().message};
  std::vector<ToolkitFile> files{{*path, {}}};
  if (tool->companion_rules() == nullptr) return files;
  const auto siblings = tool->companion_rules()->of_loaded(name, path->substr(0, path->rfind('/')));
  if (!siblings) return siblings.error();
  const std::vector<std::string> directories = library_search_path(name);
  for (const std::string& sibling : *siblings) {
    auto companion = companion_in_use(sibling, directories, *maps);
    if (!companion) return companion.error();
    files.push_back(std::move(*companion));
  }
  return files;
}

}  // namespace kcache::core
