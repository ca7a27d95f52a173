#pragma once

#include <string>
#include <string_view>

namespace kcache::core {

// __FILE__ puts a source's path into the code. An output may hold that compressed, in pieces or as a hash, so
// kcache looks at the files that the stages pass on. Each function returns a text to search for folders.

// Returns the strings that PTX defines.
std::string strings_in_ptx(std::string_view ptx);

// Returns the absolute paths that a preprocessed source could put into its code. It leaves out those that
// only assert() gets. Most of those are in unused templates, and the others stay whole in the PTX or the
// object. It includes the files in which __builtin_FILE() or std::source_location may be evaluated.
std::string paths_in_preprocessed(std::string_view source);

}  // namespace kcache::core
