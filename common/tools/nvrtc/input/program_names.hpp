#pragma once

#include "common/request/compile_output.hpp"
#include "common/request/invocation.hpp"

// NVRTC knows files by their names, and puts the program's file name into internal symbols. Portable paths
// give it other names than the caller's, and these functions find the cases in which that would show.
namespace kcache::core {

// Returns whether there is an output in which neither symbols nor strings can be seen.
bool is_intermediate(const CompileOutput& output);

// These three implement Tool::shows_hidden_name(), likely_shows_name() and shows_real_name() for NVRTC.
bool shows_hidden_program_name(const CompileOutput& output);
bool likely_shows_program_name(const Request& request);
bool shows_real_program_name(const CompileOutput& output);

// Declines a request in which NVRTC could take an in-memory header, or an include, for the program itself.
Result<> check_names_in_memory(const Request& request, const CompilePlan& plan);

// NVRTC includes this header before every source. It looks for it just after it has opened the source.
inline constexpr std::string_view builtin_header_name = "__nv_nvrtc_builtin_header.h";

// Returns whether NVRTC gives this name to text of its own. It looks for such a file, but never reads it.
bool is_name_of_generated_text(std::string_view name);

}  // namespace kcache::core
