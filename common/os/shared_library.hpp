#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// Refers to a library that was opened at run time. The library stays loaded until the process ends, so this
// owns nothing and may be copied freely. Any thread may call it.
class SharedLibrary {
 public:
  // Opens the paths from last to first. The result refers to the first.
  static Result<SharedLibrary> open(const std::vector<std::string>& paths);

  // Returns the library's own function, even in a process that runs under the preload library. Returns null
  // if there is no such function.
  void* find(const std::string& function) const;

  // Calls a function that returns an int. Returns `missing` if there is no such function.
  template <typename... Arguments>
  int call(int missing, const std::string& function, Arguments... arguments) const {
    void* address = find(function);
    if (address == nullptr) return missing;
    return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
  }

 private:
  void* handle_ = nullptr;
  void* (*find_)(void*, const char*) = nullptr;
};

// The pointers are valid for as long as `strings` is unchanged.
std::vector<const char*> c_strings(const std::vector<std::string>& strings);
std::string without_final_nul(std::string text);

}  // namespace kcache::core
