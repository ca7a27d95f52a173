#include "common/tools/nvrtc/input/nvrtc_plan.hpp"

#include <algorithm>
#include <unordered_map>

#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/tools/nvrtc/input/nvrtc_input.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"

namespace kcache::core {
namespace {

std::string arch_option(std::string_view arch) {
  return std::string(nvrtc_arch_flag).append(arch);
}

// "-I" alone and "-I-" name no directory.
bool names_directory(const NvrtcOption& option) {
  return option.kind == OptionKind::include_path && !option.value.empty() && option.value != "-";
}

bool has_relative_directory(const Request& request, const std::vector<NvrtcOption>& scanned) {
  return !request.name.starts_with('/') ||
         std::any_of(scanned.begin(), scanned.end(), [](const auto& option) {
           return option.kind == OptionKind::include_path && !option.value.starts_with('/');
         });
}

// Returns the folder of a header that --pre-include names by an absolute path. Returns an empty string for a
// relative name, which is searched for like any include. It does so too if the request has in-memory headers,
// as the path could be the name of one of them.
std::string_view pre_include_folder(const Request& request, const NvrtcOption& option) {
  const bool is_on_disk = option.kind == OptionKind::pre_include && option.value.starts_with('/') &&
                          nvrtc_input(request).header_sets.empty();
  return is_on_disk ? option.value.substr(0, option.value.rfind('/')) : "";
}

void plan_options(const Request& request, const std::vector<NvrtcOption>& scanned, bool exact,
                  const PlanRules& rules, CompilePlan& plan) {
  std::vector<std::string>& options = plan.invocation.options;
  plan.arch = canonical_arch(request.arch).value_or(request.arch);
  size_t arch_options = 0;
  for (const NvrtcOption& option : scanned) {
    if (option.kind != OptionKind::architecture) continue;
    ++arch_options;
    plan.arch = option.value;
  }
  // A single architecture is rewritten in one form, so that all ways to give it share a key. Several options
  // stay as they are, because NVRTC warns about them.
  if (arch_options <= 1 && request.arch != default_arch) options.push_back(arch_option(plan.arch));

  std::unordered_map<std::string_view, std::string> stand_ins;
  const auto stand_in_for = [&](std::string_view folder) {
    std::string& stand_in = stand_ins[folder];
    if (stand_in.empty()) stand_in = plan.paths.hide("i" + std::to_string(stand_ins.size() - 1), folder);
    return stand_in;
  };
  for (const NvrtcOption& option : scanned) {
    if (option.kind == OptionKind::automatic_pch && rules.has_pch) continue;
    if (option.kind == OptionKind::architecture && arch_options == 1) continue;
    if (names_directory(option) && !exact) {
      options.push_back("-I" + stand_in_for(option.value));
      continue;
    }
    const std::string_view folder = pre_include_folder(request, option);
    if (!folder.empty() && !exact) {
      options.push_back("--pre-include=" + stand_in_for(folder).append(option.value.substr(folder.size())));
      continue;
    }
    if (names_directory(option)) plan.paths.show(option.value);
    for (size_t part = 0; part < option.count; ++part)
      options.push_back(request.options[option.first + part]);
  }
}

// A debugger needs the source, so -G keeps the name of even a temporary one.
bool hides_temporary_program(const Request& request, const std::vector<NvrtcOption>& scanned) {
  const auto needs_name = [&](const NvrtcOption& option) {
    const bool is_debug = option.kind == OptionKind::debug_information;
    return option.kind == OptionKind::tile_output ||
           (is_debug && !contains(request.options[option.first], "line"));
  };
  return request.name_is_temporary && request.paths == PathMode::automatic &&
         std::ranges::none_of(scanned, needs_name);
}

void plan_name(const Request& request, bool exact, const PlanRules& rules, CompilePlan& plan) {
  const std::string& name = request.name;
  plan.invocation.name = name.empty() ? "default_program" : name;
  const size_t slash = name.rfind('/');
  if (slash == std::string::npos) return;
  if (exact) {
    plan.paths.show(name.substr(0, slash + 1));
    return;
  }
  using Hidden = PathMap::HiddenName;
  Hidden hidden = Hidden::digest;
  if (!rules.hides_file_name) {
    hidden = Hidden::none;
  } else if (request.name_is_temporary) {
    hidden = Hidden::whole;
  }
  plan.invocation.name = plan.paths.hide_program(name, hidden);
}

}  // namespace

bool compiles_with_exact_paths(const Request& request) {
  if (request.paths != PathMode::automatic) return request.paths == PathMode::exact;
  const std::vector<NvrtcOption> scanned = scan_options(request.options);
  return has_option(scanned, OptionKind::debug_information) || has_option(scanned, OptionKind::tile_output);
}

Result<CompilePlan> plan_compile(const Request& request, const PlanRules& rules) {
  const std::vector<NvrtcOption> scanned = scan_options(request.options);
  for (const NvrtcOption& option : scanned) {
    // A client that can install the bundled headers has replaced that option with their folders.
    if (option.kind == OptionKind::in_process_only || option.kind == OptionKind::bundled_headers) {
      return Error::unsupported("the option " + in_quotes(request.options[option.first]) +
                                " works only in the calling process");
    }
  }
  const bool debug = has_option(scanned, OptionKind::debug_information);
  const bool exact = compiles_with_exact_paths(request);

  CompilePlan plan;
  if (request.paths == PathMode::automatic) plan.paths.put_real_names_in_code();
  plan_options(request, scanned, exact, rules, plan);
  plan_name(request, exact && !hides_temporary_program(request, scanned), rules, plan);
  Invocation& invocation = plan.invocation;
  invocation.file_times = exact && debug;
  const bool records_directory = debug || has_option(scanned, OptionKind::intermediate_output);
  const bool needs_real_directory = exact && (records_directory || has_relative_directory(request, scanned));
  if (!needs_real_directory) {
    invocation.working_directory = plan.paths.hide("cwd", "");
    return plan;
  }
  if (!request.working_directory.starts_with('/')) {
    return Error::unsupported("exact paths need the working directory, and the request names none");
  }
  invocation.working_directory = request.working_directory;
  if (records_directory) invocation.pwd = request.pwd;
  plan.paths.show(invocation.working_directory);
  plan.paths.show(invocation.pwd);
  return plan;
}

std::vector<std::string> options_with_arch(const Request& request, std::string_view arch_flag) {
  std::vector<std::string> options = request.options;
  if (request.arch != default_arch && !has_option(scan_options(options), OptionKind::architecture)) {
    const std::string arch = canonical_arch(request.arch).value_or(request.arch);
    options.insert(options.begin(), std::string(arch_flag) + arch);
  }

  return options;
}

}  // namespace kcache::core
