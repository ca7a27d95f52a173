#include "common/tools/nvjitlink/linking.hpp"

#include <algorithm>
#include <span>

#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/binary/cubin.hpp"
#include "common/tools/nvjitlink/link_inputs.hpp"

namespace kcache::core {
namespace {

constexpr int nvjitlink_outdated_library = 14;

std::string arch_of(const Request& request) {
  const std::vector<ArchOption> options = request.tool->arch_options(request.options);
  return options.empty() ? request.arch : std::string(options.front().arch);
}

// Returns the request that compiles a source to LTO-IR for this link.
Request ltoir_request(Request source, const Request& link) {
  if (arch_of(source).empty()) {
    source.arch = arch_of(link);
    source.ptx_if_newer = link.ptx_if_newer;
  }
  if (source.driver.empty()) source.driver = link.driver;
  if (source.toolkit_place.empty()) source.toolkit_place = link.toolkit_place;
  source.outputs.clear();
  static_cast<void>(source.tool->ask_for(Output::ltoir, source));
  return source;
}

// Returns a line for the log if nvJitLink has refused an input, because its own message says little.
std::string explain_failure(const Request& link, const CompileOutput& output) {
  if (output.failed_step == 0 || output.failed_step > link_inputs(link).size()) return "";
  const LinkInput& input = link_inputs(link)[output.failed_step - 1];
  const std::string refusal =
      "kcache: nvJitLink " + output.toolkit_version + " refuses the input " + in_quotes(input.name);
  const std::string maker = maker_of_ltoir(input.content.text);
  if (!maker.empty() &&
      (output.status == nvjitlink_outdated_library || contains(output.log, "newer version"))) {
    return refusal + ", which was made by " + maker + ". Link with an nvJitLink that is at least as new\n";
  }
  std::string input_arch;
  if (binary_type_of(input.content.text) == InputType::cubin) {
    if (const auto cubin = read_cubin(input.content.text))
      input_arch = ", which is for the architecture sm_" + std::to_string(cubin->arch) + ",";
  }
  return refusal + input_arch + " in a link for the architecture " + arch_of(link) + "\n";
}

// This is a job whose sources have been compiled.
struct PreparedLink {
  Request request;
  // These are the sources' logs and lowered names.
  CompileOutput gathered = {};
  // This is the result of the first source that did not compile.
  std::optional<Result<Compiled>> failure = {};
};

PreparedLink prepare_link(LinkJob& job, std::span<const Request> sources,
                          std::span<Result<Compiled>> fragments) {
  Request& link = job.link;
  PreparedLink prepared{link};
  Request& request = prepared.request;
  CompileOutput& gathered = prepared.gathered;
  size_t next = 0;
  for (LinkPart& part : job.parts) {
    if (auto* input = std::get_if<LinkInput>(&part)) {
      link_inputs(request).push_back(std::move(*input));
      continue;
    }
    const Request& source = sources[next];
    Result<Compiled>& fragment = fragments[next];
    ++next;
    if (!fragment || fragment->output.status != status_success) {
      prepared.failure = std::move(fragment);
      return prepared;
    }
    CompileOutput& output = fragment->output;
    link_inputs(request).push_back(
        {InputType::ltoir, file_name(source.name), Content::of(std::move(output.ltoir))});
    gathered.log += output.log;
    gathered.lowered_names.insert(gathered.lowered_names.end(), output.lowered_names.begin(),
                                  output.lowered_names.end());
    link.name_expressions.insert(link.name_expressions.end(), source.name_expressions.begin(),
                                 source.name_expressions.end());
    if (fragment->fitted_arch.empty()) continue;
    // The toolkit is too old for the GPU, so the link too must give PTX for the older architecture.
    request.arch = "sm_" + std::to_string(arch_number(fragment->fitted_arch));
    static_cast<void>(request.tool->ask_for(Output::ptx, request));
  }
  const auto is_ltoir = [](const LinkInput& input) {
    return binary_type_of(input.content.text) == InputType::ltoir;
  };
  if (std::any_of(link_inputs(request).begin(), link_inputs(request).end(), is_ltoir))
    add_link_option(request, "-lto");
  request.ptx_if_newer = false;

  return prepared;
}

Result<Compiled> finish_link(const Request& request, CompileOutput& gathered, Result<Compiled> linked) {
  if (!linked) return linked;
  CompileOutput& output = linked->output;
  output.log = gathered.log + output.log + output.info_log;
  if (!output.log.empty() && !output.log.ends_with('\n')) output.log += '\n';
  output.log += explain_failure(request, output);
  if (output.status == status_success) output.lowered_names = std::move(gathered.lowered_names);
  return linked;
}

}  // namespace

std::vector<Result<Compiled>> link_all(std::vector<LinkJob>& jobs, const CompileAll& compile_all) {
  std::vector<Request> sources;
  std::vector<size_t> first_sources;
  for (LinkJob& job : jobs) {
    first_sources.push_back(sources.size());
    for (LinkPart& part : job.parts) {
      if (auto* source = std::get_if<Request>(&part))
        sources.push_back(ltoir_request(std::move(*source), job.link));
    }
  }
  std::vector<Result<Compiled>> fragments = compile_all(sources);

  std::vector<PreparedLink> prepared;
  std::vector<Request> links;
  for (size_t index = 0; index < jobs.size(); ++index) {
    const size_t first = first_sources[index];
    prepared.push_back(
        prepare_link(jobs[index], std::span(sources).subspan(first), std::span(fragments).subspan(first)));
    if (!prepared.back().failure) links.push_back(std::move(prepared.back().request));
  }
  std::vector<Result<Compiled>> linked = compile_all(links);

  std::vector<Result<Compiled>> results;
  size_t next = 0;
  for (PreparedLink& one : prepared) {
    if (one.failure) {
      results.push_back(std::move(*one.failure));
    } else {
      results.push_back(finish_link(links[next], one.gathered, std::move(linked[next])));
      ++next;
    }
  }
  return results;
}

Result<Compiled> link_parts(Request& link, std::vector<LinkPart> parts, const CompileAll& compile_all) {
  std::vector<LinkJob> jobs;
  jobs.push_back({std::move(link), std::move(parts)});
  Result<Compiled> result = std::move(link_all(jobs, compile_all).front());
  link = std::move(jobs.front().link);
  return result;
}

}  // namespace kcache::core
