#include "client/toolkit/compiler_signals.hpp"

#include <dlfcn.h>

#include <csignal>

#include "client/process/background.hpp"
#include "client/toolkit/library_patching.hpp"

namespace kcache::core {
namespace {

sighandler_t set_handler_unless_in_background(int number, sighandler_t handler) {
  return is_background_thread() ? SIG_DFL : std::signal(number, handler);
}

}  // namespace

void keep_signal_handlers_from(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  link_map* map = nullptr;
  MappedLibrary mapped;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) {
    visit_mapped_libraries([&](const MappedLibrary& candidate) {
      if (candidate.base == map->l_addr) mapped = candidate;
      return !mapped.segments.empty();
    });
  }
  replace_imports(mapped, [](std::string_view name, void* now) {
    return name == "signal" ? reinterpret_cast<void*>(set_handler_unless_in_background) : now;
  });
  dlclose(handle);
}

}  // namespace kcache::core
