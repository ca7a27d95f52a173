#include "client/linking.hpp"

#include <algorithm>

#include "common/architecture.hpp"
#include "common/cubin.hpp"
#include "common/link_inputs.hpp"
#include "common/nvrtc_options.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

constexpr int nvjitlink_outdated_library = 14;

void add_option(Request& request, const char* option) {
  if (std::count(request.options.begin(), request.options.end(), option) == 0)
    request.options.emplace_back(option);
}

std::string arch_of(const Request& request) {
  for (const NvrtcOption& option : scan_options(request.options)) {
    if (option.kind == OptionKind::architecture) return std::string(option.value);
  }
  return request.arch;
}

Request as_fragment(Request source, const Request& link) {
  if (arch_of(source).empty()) {
    source.arch = arch_of(link);
    source.ptx_if_newer = link.ptx_if_newer;
  }
  if (source.driver.empty()) source.driver = link.driver;
  if (source.toolkit_place.empty()) source.toolkit_place = link.toolkit_place;
  source.outputs.clear();
  ask_for(Output::ltoir, source);
  return source;
}

// nvJitLink's own words on an input that it refuses are few.
std::string explain_failure(const Request& link, const CompileOutput& output) {
  if (output.failed_step == 0 || output.failed_step > link.inputs.size()) return "";
  const LinkInput& input = link.inputs[output.failed_step - 1];
  const std::string refusal =
      "kcache: nvJitLink " + output.toolkit_version + " refuses the input " + in_quotes(input.name);
  const std::string maker = maker_of_ltoir(input.content.text);
  if (!maker.empty() &&
      (output.status == nvjitlink_outdated_library || contains(output.log, "newer version"))) {
    return refusal + ", which was made by " + maker + ". Link with an nvJitLink that is at least as new\n";
  }
  const auto cubin =
      binary_type_of(input.content.text) == InputType::cubin ? read_cubin(input.content.text) : std::nullopt;
  const std::string own =
      cubin ? ", which is for the architecture sm_" + std::to_string(cubin->arch) + "," : "";
  return refusal + own + " in a link for the architecture " + arch_of(link) + "\n";
}

}  // namespace

void ask_for(Output output, Request& request) {
  if (std::count(request.outputs.begin(), request.outputs.end(), output) == 0)
    request.outputs.push_back(output);
  if (request.is_link()) {
    if (output == Output::ptx) add_option(request, "-ptx");
  } else if (output == Output::ltoir &&
             !has_option(scan_options(request.options), OptionKind::intermediate_output)) {
    request.options.emplace_back("-dlto");
  }
}

Result<Compiled> link_parts(Request& link, std::vector<LinkPart> parts, const CompileAll& compile_all) {
  std::vector<Request> sources;
  for (LinkPart& part : parts) {
    if (auto* source = std::get_if<Request>(&part)) sources.push_back(as_fragment(std::move(*source), link));
  }
  std::vector<Result<Compiled>> fragments = compile_all(sources);

  std::vector<Request> links{link};
  Request& request = links.front();
  CompileOutput gathered;
  size_t next = 0;
  for (LinkPart& part : parts) {
    if (auto* input = std::get_if<LinkInput>(&part)) {
      request.inputs.push_back(std::move(*input));
      continue;
    }
    const Request& source = sources[next];
    Result<Compiled>& fragment = fragments[next++];
    if (!fragment || fragment->output.status != nvrtc_success) return std::move(fragment);
    CompileOutput& output = fragment->output;
    request.inputs.push_back(
        {InputType::ltoir, file_name(source.name), Content::of(std::move(output.ltoir))});
    gathered.log += output.log;
    gathered.lowered_names.insert(gathered.lowered_names.end(), output.lowered_names.begin(),
                                  output.lowered_names.end());
    link.name_expressions.insert(link.name_expressions.end(), source.name_expressions.begin(),
                                 source.name_expressions.end());
    if (fragment->fitted_arch.empty()) continue;
    request.arch = "sm_" + std::to_string(arch_number(fragment->fitted_arch));
    ask_for(Output::ptx, request);
  }
  const auto is_ltoir = [](const LinkInput& input) {
    return binary_type_of(input.content.text) == InputType::ltoir;
  };
  if (std::any_of(request.inputs.begin(), request.inputs.end(), is_ltoir)) add_option(request, "-lto");
  request.ptx_if_newer = false;

  Result<Compiled> linked = std::move(compile_all(links).front());
  if (!linked) return linked;
  CompileOutput& output = linked->output;
  output.log = gathered.log + output.log + output.info_log;
  if (!output.log.empty() && !output.log.ends_with('\n')) output.log += '\n';
  output.log += explain_failure(request, output);
  if (output.status == nvrtc_success) output.lowered_names = std::move(gathered.lowered_names);
  return linked;
}

}  // namespace kcache::core
