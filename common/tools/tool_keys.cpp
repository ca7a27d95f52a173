#include "common/tools/tool_keys.hpp"

#include "common/base/text.hpp"

namespace kcache::core {

Digest toolkit_key(const Tool& tool, const std::vector<ToolkitFile>& libraries) {
  Hasher hasher = begin_key("toolkit key");
  for (const ToolkitFile& library : libraries) {
    const bool is_first = &library == libraries.data();
    hasher.field(is_first ? tool.library() : file_name(library.path), library.seen.digest);
  }
  return hasher.finish();
}

Digest request_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                   std::string_view driver) {
  const Tool& tool = *request.tool;
  const Invocation& invocation = plan.invocation;
  Hasher hasher = begin_key("request key");
  hasher.field("operation", tool.info().operation)
      .field("toolkit", toolkit)
      .field("driver", driver)
      .field("arch", plan.arch);
  for (const std::string& option : invocation.options) hasher.field("option", option);
  hasher.field("name", invocation.name);
  tool.hash_input(request, hasher);
  for (const std::string& expression : request.name_expressions) hasher.field("name expression", expression);
  hasher.field("cwd", invocation.working_directory).field("pwd", invocation.pwd);
  // Without exact paths, a tool sees file times always or never, so they tell no two of its requests apart.
  const bool asks_for_file_times = invocation.file_times && tool.has_exact_paths(request);
  return hasher.field("file times", asks_for_file_times ? 1 : 0).finish();
}

}  // namespace kcache::core
