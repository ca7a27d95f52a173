#pragma once

#include <string>

namespace kcache::core {

// Returns whether an absolute path lies directly in a folder for temporary files, under a name that was made
// up for one run, as by mkstemp() or mkdtemp(). Nobody looks for a source there later, so line information
// need not name it.
bool is_made_up_path(const std::string& path);

// Returns whether that holds for a source, or for its folder.
bool is_made_up_source(const std::string& path);

}  // namespace kcache::core
