#include "common/tools/list/tool_list.hpp"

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

}  // namespace kcache::core
