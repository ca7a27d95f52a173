#pragma once

#include <string>
#include <vector>

#include "common/path_map.hpp"
#include "common/request.hpp"

namespace kcache::core {

// A request as a worker's compiler sees it, apart from its contents. All of it is in the key.
struct Invocation {
  std::string name;
  std::vector<std::string> options;
  std::string working_directory;
  std::string pwd;
  // Files' modification times show in the code.
  bool file_times = false;
};

template <typename Archive>
void fields(Archive& archive, Invocation& invocation) {
  archive(invocation.name, invocation.options, invocation.working_directory, invocation.pwd,
          invocation.file_times);
}

struct CompilePlan {
  Invocation invocation;
  std::string arch;
  PathMap paths;
};

// Whether the compiler will see real paths, and so may need the working directory.
bool has_exact_paths(const Request& request);

struct PlanRules {
  // Whether the toolkit knows --pch. If it does not, the option stays, for NVRTC to refuse.
  bool has_pch = true;
  // Whether portable paths also hide a file name that changes from run to run: see PathMap::hide_program().
  bool hides_file_name = true;
  // The first release hid neither a temporary name nor the folder of a --pre-include. Its entries are found
  // with this.
  bool as_first_release = false;
};

// For a valid request. Applies the path mode, and declines options that only work in-process.
Result<CompilePlan> plan_compile(const Request& request, const PlanRules& rules = {});

// The options for compiling a valid request in the caller's own process.
std::vector<std::string> in_process_options(const Request& request);

}  // namespace kcache::core
