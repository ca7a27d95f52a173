#pragma once

#include <string>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// A library that is opened at run time, and stays loaded until the process ends.
class SharedLibrary {
 public:
  // Opens the paths last to first, and stands for the first.
  static Result<SharedLibrary> open(const std::vector<std::string>& paths);

  // The library's own function, also in a process that runs under the preload library. Null if it has none.
  void* find(const std::string& function) const;

  // Returns `missing` if there is no such function.
  template <typename... Arguments>
  int call(int missing, const std::string& function, Arguments... arguments) const {
    void* address = find(function);
    return address != nullptr ? reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) : missing;
  }

 private:
  void* handle_ = nullptr;
  void* (*find_)(void*, const char*) = nullptr;
};

std::vector<const char*> c_strings(const std::vector<std::string>& strings);
std::string without_final_nul(std::string text);

}  // namespace kcache::core
