#pragma once

#include "common/tools/compiler.hpp"
#include "common/tools/nvjitlink/link_inputs.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

inline constexpr int nvjitlink_internal_error = 6;
inline constexpr std::string_view nvjitlink_arch_flag = "-arch=";

// Returns the tool that links compiled code. The input of its requests is a list of LinkInput.
const Tool& nvjitlink_tool();

// Adds the option to a link, unless it has it already.
void add_link_option(Request& link, const char* option);

Result<std::unique_ptr<Compiler>> load_nvjitlink(const std::vector<std::string>& libraries);

}  // namespace kcache::core
