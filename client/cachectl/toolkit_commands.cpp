#include <filesystem>

#include "client/cache_client.hpp"
#include "client/cachectl/commands.hpp"
#include "client/cachectl/toolkit_report.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

// By the first digits of a digest, or by a folder that has both tools.
Result<std::vector<v1::StatusResponse::Toolkit>> select(const v1::StatusResponse& status,
                                                        const std::string& which) {
  std::vector<v1::StatusResponse::Toolkit> by_digest;
  std::vector<v1::StatusResponse::Toolkit> by_folder;
  const auto normal = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored) / "", ignored) / "";
  };
  for (const auto& toolkit : status.toolkits()) {
    if (which.size() >= 4 && to_hex(toolkit.digest()).starts_with(lower_case(which)))
      by_digest.push_back(toolkit);
    if (toolkit.directory().empty()) continue;
    const auto there =
        find_toolkit(which, toolkit.tool() == name_of(Tool::nvrtc) ? Tool::nvrtc : Tool::nvjitlink);
    const auto folder = normal(toolkit.directory());
    if (folder == normal(there ? there->directory : which) || normal(folder / "..") == normal(which))
      by_folder.push_back(toolkit);
  }
  if (by_digest.size() > 1)
    return Error{ErrorCode::invalid_argument, "several toolkits start with " + which + ". Give more digits"};
  if (by_digest.empty() && by_folder.empty())
    return Error{ErrorCode::not_found,
                 "the daemon has no toolkit " + in_quotes(which) + ". See \"cachectl toolkit list\""};
  return by_digest.empty() ? by_folder : by_digest;
}

}  // namespace

std::string toolkit_text(const v1::StatusResponse::Toolkit& toolkit) {
  return toolkit.tool() + " " + toolkit.version() + " (" + to_hex(toolkit.digest()).substr(0, 12) +
         ") from " + (toolkit.directory().empty() ? "another user" : toolkit.directory());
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
  std::vector<std::vector<std::string>> rows{{"DIGEST", "TOOL", "VERSION", "ORIGIN", "SIZE", "FROM"}};
  for (const auto& toolkit : status->toolkits()) {
    rows.push_back({to_hex(toolkit.digest()).substr(0, 12), toolkit.tool(), toolkit.version(),
                    toolkit.origin(), format_size(toolkit.size_bytes()), toolkit.directory()});
  }
  json ? print_json({{"toolkits", toolkits_json(*status)}}) : print_table(std::move(rows));
  return exit_done;
}

int run_toolkit_add(const std::string& directory, bool json) {
  const auto admin = AdminClient::connect();
  if (!admin) return fail(admin.error(), json);
  CacheClient client({{{Endpoint::Kind::named, admin->socket()}}, false});
  Json added = Json::array();
  for (const Operation operation : {Operation::add_nvrtc, Operation::add_nvjitlink}) {
    Request request;
    request.operation = operation;
    request.toolkit_place = directory;
    if (!find_toolkit(directory, request.tool())) continue;
    const auto result = client.compile(request);
    if (!result) return fail(result.error(), json);
    const std::string digest = result->key.value_or(Digest()).hex();
    const bool is_new = result->served != Served::hit;
    added.push_back({{"digest", digest},
                     {"tool", name_of(request.tool())},
                     {"version", result->output.toolkit_version},
                     {"added", is_new}});
    if (!json)
      print_line((is_new ? "added " : "the daemon already has ") + name_of(request.tool()) + " " +
                 result->output.toolkit_version + " (" + digest.substr(0, 12) + ")");
  }
  if (added.empty()) return fail(find_toolkit(directory).error(), json);
  if (json) print_json({{"toolkits", added}});
  return exit_done;
}

int run_toolkit_remove(const std::string& which, bool json) {
  const auto status = AdminClient::ask<v1::StatusResponse>("Status", v1::StatusRequest());
  const auto chosen = status ? select(*status, which) : status.error();
  if (!chosen) return fail(chosen.error(), json);
  Json removed = Json::array();
  for (const auto& toolkit : *chosen) {
    v1::RemoveToolkitRequest request;
    request.set_digest(toolkit.digest());
    if (const auto done = AdminClient::ask<v1::RemoveToolkitResponse>("RemoveToolkit", request); !done)
      return fail(done.error(), json);
    removed.push_back(to_hex(toolkit.digest()));
    if (!json)
      print_line("removed " + toolkit_text(toolkit) + ". Its entries go with \"cachectl purge --stale\"");
  }
  if (json) print_json({{"removed", removed}});
  return exit_done;
}

}  // namespace kcache::core
