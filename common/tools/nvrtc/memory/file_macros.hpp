#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/request/compile_output.hpp"
#include "common/tools/compiler.hpp"

namespace kcache::core {

// Puts the caller's folder in place of its stand-in wherever NVRTC turns a file's name into a string: for
// __FILE__, __BASE_FILE__, __builtin_FILE() and std::source_location. So a single compile gives the code of a
// plain run, and tells which folders that code depends on.
//
// NVRTC measures such a string with strlen() and then copies it. The warm parent finds out from which
// addresses it makes those calls. If a release does otherwise, the stand-in stays in the code, and the daemon
// declines the request.
class FileMacros final : public StringWatcher {
 public:
  // Finds the addresses. `compile` must compile the text that it is given, as C++20 at the end of some
  // source.
  static void find_callers(const std::function<void(std::string_view text)>& compile);

  size_t length_of(const char* text, size_t length, const void* caller) override;
  const char* replacement(const char* destination) override;

  // Makes a probe for each folder that the output may depend on.
  void finish(const CompileOutput& output) const;

 private:
  struct Folder {
    std::string name;
    // The name in an assert is only ever printed, so the code either has it whole or does not depend on it.
    // Any other use may compute with it, as sizeof does.
    bool is_only_in_asserts = true;
  };

  Folder* folder_for(std::string_view stand_in);

  // The key is the stand-in.
  std::map<std::string, Folder, std::less<>> folders_;
  // These two belong to the copy that NVRTC is about to make.
  std::string replacement_;
  Folder* copied_folder_ = nullptr;
};

}  // namespace kcache::core
