#include "common/tools/tool.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {

std::vector<std::string> Tool::further_places(std::string_view /*top*/) const {
  return {};
}

Result<std::vector<std::string>> Tool::companions_in(const std::string& /*folder*/,
                                                     const std::string& /*major*/) const {
  return {};
}

Result<std::vector<std::string>> Tool::companions_of_loaded(const std::string& /*library*/,
                                                            const std::string& /*folder*/) const {
  return {};
}

Result<> Tool::check_companion(const std::string& /*name*/) const {
  return Error{ErrorCode::unknown_toolkit, "the files are not those of a toolkit"};
}

Result<> Tool::check_input(const Request& /*request*/) const {
  return {};
}

std::vector<ArchOption> Tool::arch_options(const std::vector<std::string>& /*options*/) const {
  return {};
}

Result<> Tool::ask_for(Output output, Request& request) const {
  if (std::count(request.outputs.begin(), request.outputs.end(), output) == 0)
    request.outputs.push_back(output);
  return {};
}

bool Tool::has_exact_paths(const Request& /*request*/) const {
  return false;
}

Result<> Tool::prepare(Request& /*request*/, const WithCompiler& /*with_compiler*/) const {
  return {};
}

Result<> Tool::check_contents(const Request& /*request*/, const CompilePlan& /*plan*/) const {
  return {};
}

std::vector<std::string> Tool::include_folders(const Invocation& /*invocation*/) const {
  return {};
}

bool Tool::shows_hidden_name(const CompileOutput& /*output*/) const {
  return false;
}

bool Tool::likely_shows_name(const Request& /*request*/) const {
  return false;
}

bool Tool::shows_real_name(const CompileOutput& /*output*/) const {
  return false;
}

Result<> Tool::finish_output(const Request& /*request*/, const std::string& /*printed*/,
                             CompileOutput& /*output*/) const {
  return {};
}

std::string Tool::readable(std::string printed) const {
  return printed;
}

bool Tool::is_repeatable(const CompileOutput& output) const {
  return output.status == status_success;
}

std::string Tool::log_name(const Request& request) const {
  return request.name;
}

std::string Tool::entry_name(const Request& request) const {
  return request.name;
}

std::string Tool::explain_status(const Request& /*request*/, int status) const {
  return name() + " left no log. " + std::string(info_.status_header) + " names its status " +
         std::to_string(status);
}

std::string describe_failure(const Request& request, const CompileOutput& output) {
  if (!trimmed(output.log.c_str()).empty()) return output.log;
  return request.tool->explain_status(request, output.status);
}

}  // namespace kcache::core
