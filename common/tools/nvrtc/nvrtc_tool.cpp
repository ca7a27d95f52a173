#include "common/tools/nvrtc/nvrtc_tool.hpp"

#include <algorithm>
#include <set>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/validation.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

constexpr ToolInfo nvrtc_info{
    .name = "NVRTC",
    .library = "libnvrtc.so",
    .operation = "compile",
    .number = 0,
    .request_tag = kcache_v1_Request_compile_tag,
    .unnamed_request = "default_program",
    .status_header = "nvrtc.h",
    .crash_message =
        "the compiler crashed with SIGSEGV. Code that is nested too deeply can overflow its stack",
    .variables = compiler_variables,
};

class NvrtcTool final : public Tool {
 public:
  constexpr NvrtcTool() : Tool(nvrtc_info) {}

  const CompanionRules* companion_rules() const override { return &nvrtc_builtins_rules(); }
  const SourceRules* source_rules() const override { return &nvrtc_source_rules(); }
  const SnapshotRules* snapshot_rules() const override { return &nvrtc_snapshot_rules(); }

  // CUDA 12 installs each wheel in a folder of its own.
  std::vector<std::string> further_places(std::string_view /*top*/) const override {
    return {"/cuda_nvrtc/lib"};
  }

  Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries) const override {
    return Nvrtc::load(libraries);
  }

  Request make_request() const override {
    Request request;
    request.tool = this;
    request.input = NvrtcInput();
    return request;
  }

  void write_input(const Request& request, bool with_contents, FieldWriter& out) const override {
    write_compile(request, with_contents, out);
  }

  Result<> read_input(const FieldReader& in, Request& request) const override {
    return read_compile(in, request);
  }

  uint64_t input_size(const Request& request) const override {
    const NvrtcInput& input = nvrtc_input(request);
    uint64_t size = input.source.size;
    for (const auto& set : input.header_sets) size = add_sizes(size, set->size);
    return size;
  }

  bool has_contents(const Request& request) const override {
    const NvrtcInput& input = nvrtc_input(request);
    return input.source.present() && std::ranges::all_of(input.header_sets, &HeaderSet::present);
  }

  Result<> check_input(const Request& request) const override {
    const NvrtcInput& input = nvrtc_input(request);
    if (input.source.may_have_nul && has_nul(input.source.text)) return nul_byte_in("the source", *this);
    if (std::ranges::any_of(input.header_sets, &HeaderSet::has_nul))
      return nul_byte_in("an in-memory header", *this);
    return {};
  }

  void hash_input(const Request& request, Hasher& hasher) const override {
    const NvrtcInput& input = nvrtc_input(request);
    hasher.field("source", input.source.digest());
    for (const auto& set : input.header_sets) hasher.field("headers", set->digest);
  }

  std::string input_for_worker(const Request& request) const override {
    return encode_nvrtc_task(nvrtc_input(request).source.text, nvrtc_input(request));
  }

  std::vector<ArchOption> arch_options(const std::vector<std::string>& options) const override {
    return find_arch_options(options);
  }

  Result<> ask_for(Output output, Request& request) const override {
    if (output == Output::ltoir &&
        !has_option(scan_options(request.options), OptionKind::intermediate_output))
      request.options.emplace_back("-dlto");
    return Tool::ask_for(output, request);
  }

  Result<> prepare(Request& request, const WithCompiler& with_compiler) const override {
    return prepare_writing_options(request, with_compiler);
  }

  Result<CompilePlan> plan(const Request& request, const PlanRules& rules) const override {
    return plan_compile(request, rules);
  }

  Result<> finish_output(const Request& /*request*/, const std::string& /*printed*/,
                         CompileOutput& output) const override {
    if (output.status == nvrtc_out_of_memory)
      return Error{ErrorCode::out_of_memory, "NVRTC ran out of memory"};
    return {};
  }

  // The other statuses describe NVRTC's own state rather than the input.
  bool is_repeatable(const CompileOutput& output) const override {
    return output.status == status_success || output.status == nvrtc_invalid_option ||
           output.status == nvrtc_compilation_error;
  }

  InputSummary summarize(const Request& request) const override {
    const NvrtcInput& input = nvrtc_input(request);
    InputSummary summary{Hasher().field("source", input.source.digest()).finish(), {}};
    for (const auto& set : input.header_sets) {
      for (const Header& header : set->headers)
        summary.parts.emplace_back(header.name, content_digest(header.text));
    }
    return summary;
  }

  // NVRTC leaves no log when it refuses its arguments.
  std::string explain_status(const Request& request, int status) const override {
    std::set<std::string_view> names;
    for (const auto& set : nvrtc_input(request).header_sets) {
      for (const Header& header : set->headers) {
        const bool is_new = names.insert(header.name).second;
        if (!is_new) return "two in-memory headers have the name " + printable(in_quotes(header.name));
      }
    }
    if (status == nvrtc_out_of_memory) return "NVRTC ran out of memory";
    if (status == nvrtc_invalid_input)
      return "NVRTC refuses the program's name, an in-memory header or a name expression";
    return Tool::explain_status(request, status);
  }
};

}  // namespace

const Tool& nvrtc_tool() {
  static constexpr NvrtcTool tool;
  return tool;
}

Request compile_request(std::string name, std::string source) {
  Request request = nvrtc_tool().make_request();
  request.name = std::move(name);
  nvrtc_input(request).source = Content::of(std::move(source));
  return request;
}

}  // namespace kcache::core
