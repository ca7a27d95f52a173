#pragma once

#include "common/request/invocation.hpp"

// These functions decide how a request's options and paths reach NVRTC, in a worker and in the caller's own
// process.
namespace kcache::core {

// Returns whether NVRTC will see real paths.
bool compiles_with_exact_paths(const Request& request);

// Applies the path mode to a valid request, and declines options that work only in-process.
Result<CompilePlan> plan_compile(const Request& request, const PlanRules& rules = {});

// Returns the options for running a valid request in the caller's own process. Unless they name an
// architecture, the first is `arch_flag` followed by the request's.
std::vector<std::string> options_with_arch(const Request& request, std::string_view arch_flag);
inline constexpr std::string_view nvrtc_arch_flag = "--gpu-architecture=";

}  // namespace kcache::core
