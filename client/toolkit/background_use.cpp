#include "client/toolkit/background_use.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <new>
#include <vector>

#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/process/fork_safety.hpp"
#include "client/toolkit/mapped_library.hpp"

namespace kcache::core {
namespace {

sighandler_t set_handler_unless_in_background(int number, sighandler_t handler) {
  return is_background_thread() ? SIG_DFL : std::signal(number, handler);
}

struct ExitHandler {
  void (*function)(void*);
  void* argument;
};

// These are the exit handlers that the compilers have registered and that have not run yet. Each library's
// are in the order of their registration.
ProcessWide<std::map<void*, std::vector<ExitHandler>>> pending_handlers;

// exit() calls this function once for each of the library's handlers. The handler is chosen only after the
// wait, because a compile may register a newer one meanwhile, which must run first.
void wait_and_run_newest_handler(void* library) {
  wait_for_background_compilers();
  ExitHandler newest{};
  {
    const auto pending = pending_handlers.lock();
    newest = (*pending)[library].back();
    (*pending)[library].pop_back();
  }
  newest.function(newest.argument);
}

int add_waiting_exit_handler(void (*function)(void*), void* argument, void* library) {
  const auto pending = pending_handlers.lock();
  try {
    (*pending)[library].push_back({function, argument});
  } catch (const std::bad_alloc&) {
    return -1;
  }
  const int status = abi::__cxa_atexit(wait_and_run_newest_handler, library, library);
  if (status != 0) (*pending)[library].pop_back();
  return status;
}

void* replacement_for(std::string_view name, void* now) {
  if (name == "signal") return reinterpret_cast<void*>(set_handler_unless_in_background);
  if (name != "__cxa_atexit") return now;
  void* const replacement = reinterpret_cast<void*>(add_waiting_exit_handler);
  // Handlers run in reverse order, so this one comes before those that the library has registered until now.
  if (now != replacement) std::atexit(wait_for_background_compilers);
  return replacement;
}

// This is the path by which this thread is loading a library, or a name for which the dynamic linker
// searches.
thread_local const std::string* being_loaded = nullptr;

void prepare_library_being_loaded() {
  MappedLibrary mapped;
  visit_mapped_libraries([&](const MappedLibrary& candidate) {
    if (std::string_view(candidate.name).ends_with(*being_loaded)) mapped = candidate;
    return false;
  });
  replace_imports(mapped, replacement_for);
}

}  // namespace

void load_for_background_use(const std::string& library) {
  if (!is_background_thread()) return;
  being_loaded = &library;
  load_with_hook(library, prepare_library_being_loaded);
  being_loaded = nullptr;
}

Result<> prepare_for_background_use(const std::string& library) {
  if (!is_background_thread()) return {};
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return {};
  link_map* map = nullptr;
  MappedLibrary mapped;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) {
    visit_mapped_libraries([&](const MappedLibrary& candidate) {
      if (candidate.base == map->l_addr) mapped = candidate;
      return !mapped.segments.empty();
    });
  }
  replace_imports(mapped, replacement_for);
  dlclose(handle);
  if (is_process_exiting()) return CancelScope::error();
  return {};
}

}  // namespace kcache::core
