#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/toolkit_files.hpp"

namespace kcache::core {

// The toolkit that a request names, which is the one that compiling in-process would use.
class OwnToolkit {
 public:
  // `place` is a toolkit's folder, or a loaded library as the dynamic linker names it. If it is
  // empty: one that this process has loaded, else $CUDA_HOME's, else the choice is the daemon's.
  static Result<OwnToolkit> find(Tool tool, const std::string& place);

  // For Request::toolkit. An error is a reason to compile in-process.
  const Result<std::vector<ToolkitFile>>& files() const { return files_; }

  // What to load for compiling in-process.
  Result<std::vector<std::string>> libraries() const;

  // Whether find() would give the same now, as far as signatures can tell.
  bool is_current() const;
  // Whether signatures can tell at all.
  bool is_settled() const;

 private:
  Tool tool_ = Tool::nvrtc;
  std::vector<std::string> libraries_;
  Result<std::vector<ToolkitFile>> files_;
  // Where the library is in memory, or zero if it was not loaded.
  uintptr_t address_ = 0;
  // With no place given, the choice follows what the process loads, and this value of $CUDA_HOME.
  std::optional<std::string> cuda_home_;
};

}  // namespace kcache::core
