#include "client/cachectl/run/run_environment.hpp"

#include <filesystem>

#include "client/cachectl/output/report.hpp"
#include "client/process/scope_secret.hpp"
#include "common/base/text.hpp"
#include "common/os/install_layout.hpp"
#include "common/os/separated_list.hpp"

namespace kcache::core {
namespace {

constexpr const char* preload_name = "libkcache-preload.so";
constexpr const char* ptx_preload_name = "libkcache-ptx.so";

// Returns the list of preloaded libraries with this one in place of that of another installation, because two
// would both take each call. The user may have chosen that place in the list.
std::string preloaded_with(const std::string& list, const std::string& library) {
  std::string kept;
  for (const std::string& entry : pieces_of(list, ": ")) {
    if (!kept.empty()) kept += ':';
    kept += file_name(entry) == file_name(library) ? library : entry;
  }
  return kept;
}

// Adds the value to a colon-separated list. It goes last, because some libraries insist on being first.
EnvironmentVariable with_last(const char* variable, const std::string& earlier, const std::string& value) {
  if (contains(":" + earlier + ":", ":" + value + ":")) return {variable, earlier};
  return {variable, earlier.empty() ? value : earlier + ":" + value};
}

// Puts the text between double quotes, with a backslash before each of the special characters.
std::string double_quoted(std::string_view text, std::string_view special) {
  std::string quoted = "\"";
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) quoted += '\\';
    quoted += letter;
  }
  return quoted + '"';
}

}  // namespace

Result<std::vector<EnvironmentVariable>> run_environment(bool with_ptx) {
  const auto preload = installed_file(Folder::lib, preload_name);
  if (!preload) return preload.error();
  if (contains(*preload, ":"))
    return Error::unsupported("the dynamic linker cannot take the colon in " + *preload);
  std::vector<EnvironmentVariable> variables;
  // The dynamic linker also splits LD_PRELOAD at spaces, so a path with a space goes through LD_LIBRARY_PATH.
  const bool has_space = contains(*preload, " ");
  if (has_space)
    variables.push_back(with_last("LD_LIBRARY_PATH", environment_value("LD_LIBRARY_PATH"),
                                  std::filesystem::path(*preload).parent_path()));
  EnvironmentVariable preloaded{"LD_PRELOAD", environment_value("LD_PRELOAD")};
  const auto add_library = [&](const char* name) {
    const std::string library = has_space ? name : std::filesystem::path(*preload).replace_filename(name);
    preloaded = with_last(preloaded.name, preloaded_with(preloaded.value, library), library);
  };
  add_library(preload_name);
  if (with_ptx) {
    add_library(ptx_preload_name);
    variables.push_back({"KCACHE_PTX", "1"});
  }
  variables.push_back(preloaded);
  for (const char* name : {"KCACHE_START_DAEMON", create_scope_variable}) {
    const char* chosen = getenv(name);
    variables.push_back({name, chosen != nullptr ? chosen : "1"});
  }
  // A program that is built with GCC's address sanitiser would refuse to start behind any preloaded library.
  const std::string any_order = "verify_asan_link_order=0:";
  const std::string asan = environment_value("ASAN_OPTIONS");
  variables.push_back({"ASAN_OPTIONS", asan.starts_with(any_order) ? asan : any_order + asan});
  return variables;
}

int run_env(bool for_dockerfile, bool with_ptx, bool json) {
  if (for_dockerfile && json) return fail(Error::invalid("give either --dockerfile or --json"), json);
  const auto variables = run_environment(with_ptx);
  if (!variables) return fail(variables.error(), json);
  Json report = Json::object();
  std::string lines;
  for (const auto& [name, value] : *variables) {
    if (for_dockerfile && contains(value, "\n"))
      return fail(Error::invalid(std::string(name) + " has a line break, which a Dockerfile cannot hold"),
                  json);
    report[name] = value;
    lines += for_dockerfile ? "ENV " : "export ";
    lines.append(name)
        .append("=")
        .append(double_quoted(value, for_dockerfile ? "\"\\$" : "\"\\$`"))
        .append("\n");
  }
  if (json) {
    print_json(report);
  } else {
    // A shell must get the values exactly, so control characters are not escaped here.
    std::fputs(lines.c_str(), stdout);
  }
  return exit_done;
}

}  // namespace kcache::core
