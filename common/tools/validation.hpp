#pragma once

#include "common/binary/architecture.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// Refuses a request that no compiler could be given. check_known_arch() checks separately that its
// architecture exists, as that depends on the toolkit.
Result<> validate(const Request& request);
// Does the same for a request whose input has not been filled in yet.
Result<> validate_without_input(const Request& request);

// Returns the error for a part of a request, such as "the source", that has a NUL byte in it.
Error nul_byte_in(std::string_view part, const Tool& tool);

// Returns whether an option of the request names an architecture.
bool has_arch_option(const Request& request);

// Refuses an architecture that the toolkit does not know. A tool that lists none is left to judge by itself.
Result<> check_known_arch(const Request& request, const CompilerInfo& compiler);

}  // namespace kcache::core
