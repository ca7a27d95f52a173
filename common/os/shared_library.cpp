#include "common/os/shared_library.hpp"

#include <dlfcn.h>

namespace kcache::core {

Result<SharedLibrary> SharedLibrary::open(const std::vector<std::string>& paths) {
  SharedLibrary library;
  for (auto path = paths.rbegin(); path != paths.rend(); ++path) {
    library.handle_ = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library.handle_ == nullptr) return Error{ErrorCode::io, dlerror()};
  }
  // The preload library replaces dlsym(), so find() uses the C library's own. That is in libdl before glibc
  // 2.34, and since then in libc, on which libdl depends.
  void* c_library = dlopen("libdl.so.2", RTLD_LAZY);
  void* original = c_library != nullptr ? dlsym(c_library, "dlsym") : nullptr;
  library.find_ = original != nullptr ? reinterpret_cast<decltype(find_)>(original) : dlsym;
  return library;
}

void* SharedLibrary::find(const std::string& function) const {
  return find_(handle_, function.c_str());
}

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers;
  pointers.reserve(strings.size());
  for (const std::string& text : strings) pointers.push_back(text.c_str());
  return pointers;
}

std::string without_final_nul(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

}  // namespace kcache::core
