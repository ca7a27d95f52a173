#include "client/cachectl/commands/hidden_compiles.hpp"

#include <map>
#include <set>
#include <sstream>

#include "client/cachectl/output/report.hpp"

namespace kcache::core {
namespace {

// Says what a job has done with one folder of a library's cache.
struct OwnCacheUse {
  std::string advice;
  std::set<std::string> read;
  std::set<std::string> written;
};

}  // namespace

std::vector<std::string> hidden_compile_warnings(const std::string& reports, const std::string& work) {
  std::map<std::pair<std::string, std::string>, OwnCacheUse> uses;
  std::istringstream stream(reports);
  const auto take = [&](std::string& field) { return static_cast<bool>(std::getline(stream, field, '\0')); };
  for (std::string action, library, folder, file, advice;
       take(action) && take(library) && take(folder) && take(file) && take(advice);) {
    OwnCacheUse& use = uses[{library, folder}];
    use.advice = advice;
    (action == "read" ? use.read : use.written).insert(file);
  }
  std::vector<std::string> warnings;
  for (auto& [cache, use] : uses) {
    // A file that the job itself has written comes from a compile that kcache has seen.
    for (const std::string& file : use.written) use.read.erase(file);
    if (use.read.empty()) continue;
    warnings.push_back("warning: the " + work + " lacks " + counted(use.read.size(), "kernel", "kernels") +
                       " that " + cache.first + " took from its own cache in " + cache.second + ". " +
                       use.advice);
  }
  return warnings;
}

}  // namespace kcache::core
