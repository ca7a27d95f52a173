#pragma once

#include <optional>
#include <string>

#include "common/request/request.hpp"
#include "common/tools/tool.hpp"

// These functions read what the calling process and its environment add to a request.
namespace kcache::core {

void set_working_directory(Request& request);

// Returns the mode that $KCACHE_PATHS names, or "auto" if the variable is empty or unset.
Result<PathMode> default_path_mode();

// Returns a reason to go without the cache, if $KCACHE_DISABLE has switched it off.
std::optional<Error> disabled_bypass();
// Returns a reason to compile in-process, if kcache is switched off or one of the tool's variables is set.
std::optional<Error> environment_bypass(const Tool& tool);

// "cachectl run --refresh" names its refresh in this variable.
inline constexpr const char* refresh_variable = "KCACHE_REFRESH";
// Returns a name that no other refresh has.
std::string new_refresh_name();

// Returns the folders of $PATH in order, with "." for an empty entry.
std::vector<std::string> search_path();
// Returns the path at which a shell would find the program.
std::optional<std::string> find_on_path(const std::string& program);

// Returns whether the last part of a program's name looks made up for this run, as by mkstemp().
bool is_temporary_name(const std::string& name);

// Returns whether the variable has a value other than the empty string, 0, false, no or off.
bool is_switched_on(const char* variable);

}  // namespace kcache::core
