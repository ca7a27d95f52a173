#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/tools/toolkit_files.hpp"

namespace kcache::core {

// An OwnToolkit is the toolkit that a request names, which is the one that compiling in-process would use. It
// is a value that does not change after find(), so any thread may read it. A CacheClient keeps one for each
// tool and place, and other callers make their own.
class OwnToolkit {
 public:
  // `place` is a toolkit's folder, or a loaded library as the dynamic linker names it. If it is empty, this
  // chooses a toolkit that the process has loaded, or else the one in $CUDA_HOME. If there is neither, the
  // daemon chooses.
  static Result<OwnToolkit> find(const Tool& tool, const std::string& place);

  const Tool& tool() const { return *tool_; }

  // Returns the value for Request::toolkit. An error is a reason to compile in-process.
  const Result<std::vector<ToolkitFile>>& files() const { return files_; }

  // Returns the libraries to load for compiling in-process.
  Result<std::vector<std::string>> libraries() const;

  // Returns whether find() would give the same result now, as far as file signatures can tell.
  bool is_current() const;
  // Returns whether the toolkit is loaded, or its files have signatures that would reveal a change.
  bool is_settled() const;

 private:
  const Tool* tool_ = nullptr;
  std::vector<std::string> libraries_;
  Result<std::vector<ToolkitFile>> files_;
  // This is the library's address in memory, or zero if it was not loaded.
  uintptr_t address_ = 0;
  // This is set only if no place was given. The choice then depends on what the process has loaded, and on
  // this value of $CUDA_HOME.
  std::optional<std::string> cuda_home_;
};

}  // namespace kcache::core
