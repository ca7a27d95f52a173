#include "common/tools/list/tool_list.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/tools/nvjitlink/nvjitlink_tool.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/nvvm/nvvm_tool.hpp"

namespace kcache::core {

ToolList all_tools() {
  static const Tool* const tools[] = {
      &nvrtc_tool(),
      &nvjitlink_tool(),
      &nvvm_tool(),
  };
  return tools;
}

bool is_made_up_name(const std::string& program) {
  const std::string name = file_name(program);
  const bool starts_with_digest = std::min(name.find_first_not_of("0123456789abcdef"), name.size()) >= 32;
  const auto is_placeholder = [&](const Tool* tool) { return name == tool->info().unnamed_request; };
  return name.empty() || starts_with_digest || std::ranges::any_of(all_tools(), is_placeholder);
}

}  // namespace kcache::core
