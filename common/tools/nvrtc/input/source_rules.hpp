#pragma once

#include <string>
#include <string_view>

#include "common/request/compile_output.hpp"
#include "common/request/invocation.hpp"
#include "common/tools/tool.hpp"

// NVRTC knows files by their names, and puts the program's file name into internal symbols. Portable paths
// give it other names than the caller's, and these functions find the cases in which that would show.
namespace kcache::core {

const SourceRules& nvrtc_source_rules();

// Returns whether there is an output in which neither symbols nor strings can be seen.
bool is_intermediate(const CompileOutput& output);

// NVRTC includes this header before every source. It looks for it just after it has opened the source.
inline constexpr std::string_view builtin_header_name = "__nv_nvrtc_builtin_header.h";

// Returns whether NVRTC gives this name to text of its own. It looks for such a file, but never reads it.
bool is_name_of_generated_text(std::string_view name);

// Returns the bytes with which PTX initialises its variables. Zeros are left out, so that a string reads the
// same in letters of any width.
std::string data_in_ptx(std::string_view ptx);

// Implements SourceRules::may_be_faulty() for NVRTC. Releases before 0.3.0 left stand-ins in outputs that
// cannot be searched. Release 0.1.0 did not notice a __TIME__ or a __DATE__ that was made by token pasting.
bool old_entry_may_be_faulty(const Request& request, const CompileOutput& output, HiddenFiles hidden);

}  // namespace kcache::core
