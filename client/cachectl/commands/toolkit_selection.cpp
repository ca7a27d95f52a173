#include "client/cachectl/commands/toolkit_selection.hpp"

#include <filesystem>

#include "common/base/text.hpp"
#include "common/tools/list/tool_list.hpp"

namespace kcache::core {

Result<std::vector<v1::StatusResponse::Toolkit>> select_toolkits(const v1::StatusResponse& status,
                                                                 const std::string& which) {
  std::vector<v1::StatusResponse::Toolkit> by_digest;
  std::vector<v1::StatusResponse::Toolkit> by_folder;
  const auto normal = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored) / "", ignored) / "";
  };
  for (const auto& toolkit : status.toolkits()) {
    if (which.size() >= min_prefix_digits && to_hex(toolkit.digest()).starts_with(lower_case(which)))
      by_digest.push_back(toolkit);
    if (toolkit.directory().empty()) continue;
    // A later daemon may have a tool that this cachectl does not know.
    const Tool* tool = find_tool(all_tools(), &ToolInfo::name, toolkit.tool());
    std::string library_folder = which;
    if (tool != nullptr) {
      if (const auto found = find_toolkit(which, *tool)) library_folder = found->directory;
    }
    const auto folder = normal(toolkit.directory());
    if (folder == normal(library_folder) || normal(folder / "..") == normal(which))
      by_folder.push_back(toolkit);
  }
  if (by_digest.size() > 1)
    return Error{ErrorCode::invalid_argument, "several toolkits start with " + which + ". Give more digits"};
  if (by_digest.empty() && by_folder.empty())
    return Error{ErrorCode::not_found,
                 "the daemon has no toolkit " + in_quotes(which) + ". See \"cachectl toolkit list\""};
  return by_digest.empty() ? by_folder : by_digest;
}

}  // namespace kcache::core
