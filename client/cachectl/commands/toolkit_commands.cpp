#include "client/cachectl/commands/toolkit_commands.hpp"

#include <filesystem>

#include "client/core/cache_client.hpp"
#include "common/base/text.hpp"
#include "common/tools/list/tool_list.hpp"

namespace kcache::core {

std::string toolkit_name(const v1::StatusResponse::Toolkit& toolkit) {
  return toolkit.tool() + " " + toolkit.version() + " (" + to_hex(toolkit.digest()).substr(0, shown_digits) +
         ")";
}

std::string toolkit_text(const v1::StatusResponse::Toolkit& toolkit) {
  return toolkit_name(toolkit) + " from " +
         (toolkit.directory().empty() ? "another user" : toolkit.directory());
}

Json toolkits_json(const v1::StatusResponse& status) {
  Json toolkits = Json::array();
  for (const auto& toolkit : status.toolkits()) {
    toolkits.push_back({{"digest", to_hex(toolkit.digest())},
                        {"tool", toolkit.tool()},
                        {"version", toolkit.version()},
                        {"origin", toolkit.origin()},
                        {"size_bytes", toolkit.size_bytes()},
                        {"directory", toolkit.directory()}});
  }
  return toolkits;
}

int run_toolkit_list(bool json) {
  const auto status = AdminClient::ask<v1::StatusResponse>("Status", v1::StatusRequest());
  if (!status) return fail(status.error(), json);
  Rows rows{{"DIGEST", "TOOL", "VERSION", "ORIGIN", "SIZE", "FROM"}};
  for (const auto& toolkit : status->toolkits()) {
    rows.push_back({to_hex(toolkit.digest()).substr(0, shown_digits), toolkit.tool(), toolkit.version(),
                    toolkit.origin(), format_size(toolkit.size_bytes()), toolkit.directory()});
  }
  return report_table({{"toolkits", toolkits_json(*status)}}, std::move(rows), json);
}

int run_toolkit_add(const std::string& directory, bool json) {
  const auto admin = AdminClient::connect_to_change();
  if (!admin) return fail(admin.error(), json);
  CacheClient client({{{Endpoint::Kind::named, admin->socket()}}, false});
  Json added = Json::array();
  const auto toolkits = find_toolkits(directory, all_tools());
  if (!toolkits) return fail(toolkits.error(), json);
  for (const ToolkitFiles& toolkit : *toolkits) {
    Request request = toolkit.tool->make_request();
    request.adds_toolkit = true;
    request.toolkit_place = directory;
    const auto result = client.compile(request);
    if (!result) return fail(result.error(), json);
    const std::string digest = result->key.value_or(Digest()).hex();
    const bool is_new = result->served != Served::hit;
    added.push_back({{"digest", digest},
                     {"tool", request.tool->name()},
                     {"version", result->output.toolkit_version},
                     {"added", is_new}});
    if (!json)
      print_line((is_new ? "added " : "the daemon already has ") + request.tool->name() + " " +
                 result->output.toolkit_version + " (" + digest.substr(0, shown_digits) + ")");
  }

  if (json) print_json({{"toolkits", added}});
  return exit_done;
}

int run_toolkit_remove(const std::string& which, bool json) {
  auto admin = AdminClient::connect_to_change();
  if (!admin) return fail(admin.error(), json);
  const auto status = admin->status();
  if (!status) return fail(status.error(), json);
  const auto chosen = select_toolkits(*status, which);
  if (!chosen) return fail(chosen.error(), json);
  Json removed = Json::array();
  for (const auto& toolkit : *chosen) {
    v1::RemoveToolkitRequest request;
    request.set_digest(toolkit.digest());
    const auto done =
        admin->call<v1::RemoveToolkitResponse>("RemoveToolkit", request, AdminClient::long_call_limit);
    if (!done) return fail(done.error(), json);
    removed.push_back(to_hex(toolkit.digest()));
    if (!json)
      print_line("removed " + toolkit_text(toolkit) + ". Its entries go with \"cachectl purge --stale\"");
  }
  if (json) print_json({{"removed", removed}});
  return exit_done;
}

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
    return Error::invalid("several toolkits start with " + which + ". Give more digits");
  if (by_digest.empty() && by_folder.empty())
    return Error{ErrorCode::not_found,
                 "the daemon has no toolkit " + in_quotes(which) + ". See \"cachectl toolkit list\""};
  return by_digest.empty() ? by_folder : by_digest;
}

}  // namespace kcache::core
