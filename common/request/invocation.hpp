#pragma once

#include <string>
#include <vector>

#include "common/files/path_map.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// Holds a request as a worker's compiler sees it, apart from its contents. All of it must be in the key.
//
// A new field takes two more changes. request_key() lists the fields by hand, so add it there. An Invocation
// is also stored by position inside each entry's Provenance, so the stored form changes: see "Something that
// is stored" in docs/architecture.md.
struct Invocation {
  std::string name;
  std::vector<std::string> options;
  std::string working_directory;
  std::string pwd;
  // This is set if the modification times of files appear in the compiled code.
  bool file_times = false;

  void fields(auto& archive) {
    // This binding stops compiling when a field is added. Read the comment on Invocation before extending it.
    auto& [name, options, working_directory, pwd, file_times] = *this;
    archive(name, options, working_directory, pwd, file_times);
  }
};

// Holds what Tool::plan() has decided: what the compiler is told, and how its paths map to the real ones.
struct CompilePlan {
  Invocation invocation;
  std::string arch;
  PathMap paths;
};

// Holds the choices by which Tool::plan() can make different plans for the same request.
struct PlanRules {
  // This says whether the toolkit knows --pch. If it does not, the option stays, so that NVRTC refuses it.
  bool has_pch = true;
  // This says whether portable paths also hide a file name that changes from run to run. See
  // PathMap::hide_program().
  bool hides_file_name = true;
};

}  // namespace kcache::core
