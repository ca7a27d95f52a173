#include <dlfcn.h>

#include <set>

#include "client/intercept/interception.hpp"
#include "client/pool/boundary.hpp"
#include "client/preload/attaching.h"
#include "client/process/fork_safety.hpp"
#include "client/toolkit/mapped_library.hpp"
#include "common/base/text.hpp"
#include "common/os/install_layout.hpp"
#include "common/os/shared_library.hpp"

// Rebinding puts a running process under the preload library, which it has started without. The library's
// hooks are written over the references that other libraries have to dlsym(), NVRTC and nvJitLink.
//
// A library that is loaded later is rebound at the next dlsym(), which comes before its code runs, apart from
// its constructors. dlopen() is not hooked, because its search for a file depends on who calls it.

// This file works on addresses throughout.
// NOLINTBEGIN(performance-no-int-to-ptr)
namespace kcache::core {
namespace {

std::atomic<const PreloadHooks*> hooks = nullptr;

struct Rebound {
  // Each library is known by the address of its segment table.
  std::set<const void*> libraries;
  uint64_t loads = 0;
  uint64_t unloads = 0;
};

ProcessWide<Rebound> rebound;

// This describes a library outside of visit_mapped_libraries(), where another thread may be loading or
// unloading it.
struct ListedLibrary {
  std::string name;
  MappedLibrary mapped;
};

std::vector<ListedLibrary> list_libraries() {
  std::vector<ListedLibrary> libraries;
  visit_mapped_libraries([&](const MappedLibrary& library) {
    libraries.push_back({library.name, library});
    return false;
  });
  return libraries;
}

// Calls `use` with the library's handle, unless the library has gone. dlopen() waits until another thread has
// finished loading the library, and the handle keeps it loaded.
void while_loaded(const ListedLibrary& library, const std::function<void(void* handle)>& use) {
  void* handle = dlopen(library.name.empty() ? nullptr : library.name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  link_map* map = nullptr;
  if (handle == nullptr) return;
  if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 && map->l_addr == library.mapped.base) use(handle);
  dlclose(handle);
}

bool is_named(const ListedLibrary& library, std::string_view start) {
  return file_name(library.name).starts_with(start);
}

bool is_compiler(const ListedLibrary& library) {
  return is_named(library, "libnvrtc") || is_named(library, "libnvJitLink") || is_named(library, "libnvvm");
}

// Returns the name of the exported function at this very address, or null.
const char* function_at(void* address) {
  Dl_info place{};
  return dladdr(address, &place) != 0 && place.dli_saddr == address ? place.dli_sname : nullptr;
}

void* replacement_for_address(void* address) {
  const char* name = function_at(address);
  return name != nullptr ? hooks.load()->replacement_for(name, address) : address;
}

// Returns what an imported function's slot should hold, or `now` if it should stay.
void* replacement_for_import(const ListedLibrary& library, void* handle, std::string_view name, void* now) {
  if (is_compiler(library)) return name == "ctime" ? reinterpret_cast<void*>(hooks.load()->time_text) : now;
  if (name == "dlsym") return reinterpret_cast<void*>(hooks.load()->lookup);
  if (!name.starts_with("nv") && !name.starts_with("__nvJitLink")) return now;
  // A slot that is bound lazily points into its own library until the first call.
  if (library.mapped.segment_at(reinterpret_cast<uintptr_t>(now)) == nullptr)
    return replacement_for_address(now);
  const std::string terminated(name);
  void* real = dlsym(handle, terminated.c_str());
  if (real == nullptr) real = dlsym(RTLD_DEFAULT, terminated.c_str());
  void* replacement = real != nullptr ? hooks.load()->replacement_for(terminated.c_str(), real) : nullptr;
  return replacement != real ? replacement : now;
}

void rebind_imports(const ListedLibrary& library, void* handle) {
  replace_imports(library.mapped, [&](std::string_view name, void* now) {
    return replacement_for_import(library, handle, name, now);
  });
}

// Every dlsym() of the process calls this, so it must be quick if nothing has been loaded since the last
// call.
void rebind_new_libraries() noexcept {
  // A library's own malloc() may call dlsym().
  thread_local bool is_rebinding = false;
  if (hooks == nullptr || std::exchange(is_rebinding, true)) return;
  const int usual_errno = errno;
  MappedLibrary first;
  visit_mapped_libraries([&](const MappedLibrary& library) {
    first = library;
    return true;
  });
  bool has_news = false;
  {
    const auto record = rebound.lock();
    has_news = record->loads < first.loads;
    // A new library may lie where one that was unloaded did.
    if (record->unloads < first.unloads) record->libraries.clear();
    record->unloads = std::max(record->unloads, first.unloads);
  }
  if (has_news) {
    for (const ListedLibrary& library : list_libraries()) {
      const void* id = library.mapped.segments.data();
      if (rebound.lock()->libraries.contains(id)) continue;
      if (!is_named(library, "libkcache"))
        while_loaded(library, [&](void* handle) { rebind_imports(library, handle); });
      rebound.lock()->libraries.insert(id);
    }
    // This clears the error of a failed lookup, so that the program does not take it for its own.
    dlerror();
    const auto record = rebound.lock();
    record->loads = std::max(record->loads, first.loads);
  }
  errno = usual_errno;
  is_rebinding = false;
}

// Replaces each word in the library's variables that is the address of one of the compiler's functions.
// Returns how many there were. The variables may be changing, and a sanitiser's guard zones lie between them.
__attribute__((no_sanitize("address", "thread"))) size_t rebind_variables(const MappedLibrary& library,
                                                                          const MappedLibrary& compiler) {
  size_t count = 0;
  const auto* code = std::ranges::find_if(
      compiler.segments.data(), compiler.segments.data() + compiler.segments.size(),
      [](const auto& segment) { return segment.p_type == PT_LOAD && (segment.p_flags & PF_X) != 0; });
  if (code == compiler.segments.data() + compiler.segments.size()) return 0;
  const uintptr_t code_start = compiler.base + code->p_vaddr;
  for (const auto& segment : library.segments) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
    const uintptr_t start = library.base + segment.p_vaddr;
    for (uintptr_t at = start - start % sizeof at; at + sizeof at <= start + segment.p_memsz;
         at += sizeof at) {
      void* now = *reinterpret_cast<void* const volatile*>(at);
      if (reinterpret_cast<uintptr_t>(now) - code_start >= code->p_memsz) continue;
      void* wanted = replacement_for_address(now);
      if (wanted != now && replace_word(library, at, now, wanted)) ++count;
    }
  }
  return count;
}

// CuPy and cuda.bindings look the functions up once, and keep them in variables.
size_t rebind_all_variables() {
  const std::vector<ListedLibrary> libraries = list_libraries();
  size_t count = 0;
  for (const ListedLibrary& compiler : libraries) {
    if (!is_compiler(compiler) || is_named(compiler, "libnvrtc-builtins")) continue;
    while_loaded(compiler, [&](void* /*handle*/) {
      for (const ListedLibrary& library : libraries) {
        if (is_compiler(library) || is_named(library, "libkcache") || is_named(library, "ld-linux")) continue;
        while_loaded(library,
                     [&](void* /*handle*/) { count += rebind_variables(library.mapped, compiler.mapped); });
      }
    });
  }
  return count;
}

Result<> load_hooks() {
  const auto path = installed_with_library(Folder::lib, "libkcache-preload.so");
  if (!path) return path.error();
  const auto preload = SharedLibrary::open({*path});
  if (!preload) return preload.error();
  auto* attach = reinterpret_cast<PreloadAttach*>(preload->find("kcache_preload_attach"));
  if (attach == nullptr) return Error{ErrorCode::io, *path + " is of another release"};
  hooks = attach(rebind_new_libraries);
  return {};
}

}  // namespace

bool is_attached() {
  return hooks != nullptr;
}

}  // namespace kcache::core
// NOLINTEND(performance-no-int-to-ptr)

// Only the Python module calls these two functions.

// Rebinds the process, unless it runs under the preload library already. `may_be_unreached` is set if NVRTC
// has been used by a library in whose variables none of its functions was found.
extern "C" kcache_status kcache_attach(int* may_be_unreached) {
  using namespace kcache::core;
  return guarded({may_be_unreached}, [&]() -> Result<> {
    *may_be_unreached = 0;
    const std::vector<ListedLibrary> libraries = list_libraries();
    const auto has = [&](std::string_view start) {
      return std::ranges::any_of(libraries,
                                 [&](const ListedLibrary& library) { return is_named(library, start); });
    };
    if (has("libkcache-preload")) return {};
    if (auto loaded = load_hooks(); !loaded) return loaded;
    const size_t found = rebind_all_variables();
    rebind_new_libraries();
    // NVRTC loads its builtins with its first compile.
    *may_be_unreached = found == 0 && has("libnvrtc-builtins") ? 1 : 0;
    return {};
  });
}

// Returns what the program should call in place of the function at this address, which may be the same.
extern "C" void* kcache_attached_function(void* address) {
  using namespace kcache::core;
  return is_attached() ? replacement_for_address(address) : address;
}
