#pragma once

#include <string>
#include <vector>

namespace kcache::core {

// Returns one warning for each library and folder whose own cache has kept compiles out of a "recording" or a
// "refresh", which `work` names.
// `reports` is the content of the file of own caches, which client/process/run_report.hpp describes.
std::vector<std::string> hidden_compile_warnings(const std::string& reports, const std::string& work);

}  // namespace kcache::core
