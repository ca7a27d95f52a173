#include "common/tools/nvrtc/nvrtc_tool.hpp"

#include <algorithm>
#include <set>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/builtins.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/nvrtc/input/old_entries.hpp"
#include "common/tools/nvrtc/input/program_names.hpp"
#include "common/tools/nvrtc/memory/file_macros.hpp"
#include "common/tools/nvrtc/nvrtc_snapshot_rules.hpp"
#include "common/tools/nvrtc/nvrtc_task.hpp"
#include "common/tools/nvrtc/writing_options.hpp"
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

// Implements Tool for NVRTC. The only instance is the constant in nvrtc_tool(), and any thread may call it.
class NvrtcTool final : public Tool {
 public:
  constexpr NvrtcTool() : Tool(nvrtc_info) {}

  // Generated sources end with their kernel, so only the end is searched.
  std::string_view guess_kernel_name(const Request& request) const override {
    constexpr size_t searched_bytes = 64 * 1024;
    std::string_view text = last_bytes(nvrtc_input(request).source.text, searched_bytes);
    constexpr std::string_view marker = "__global__ void ";
    const size_t start = text.rfind(marker);
    if (start == std::string_view::npos) return {};
    text.remove_prefix(start + marker.size());
    text = trimmed(text.substr(0, text.find_first_of("(\n")));
    return text == "__launch_bounds__" ? "" : text;
  }

  // CUDA 12 installs each wheel in a folder of its own.
  std::vector<std::string> further_places(std::string_view /*top*/) const override {
    return {"/cuda_nvrtc/lib"};
  }

  Result<std::vector<std::string>> companions_in(const std::string& folder,
                                                 const std::string& major) const override {
    return find_builtins(folder, major);
  }

  Result<std::vector<std::string>> companions_of_loaded(const std::string& library,
                                                        const std::string& folder) const override {
    return builtins_of_loaded(library, folder);
  }

  Result<> check_companion(const std::string& name) const override {
    if (is_builtins_name(name)) return {};
    return Error{ErrorCode::unknown_toolkit, in_quotes(name) + " is not the name of NVRTC's builtins"};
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
    const NvrtcInput& input = nvrtc_input(request);
    return encode_nvrtc_task(input.source.text, input);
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

  bool has_exact_paths(const Request& request) const override { return compiles_with_exact_paths(request); }

  Result<> prepare(Request& request, const WithCompiler& with_compiler) const override {
    return prepare_writing_options(request, with_compiler);
  }

  Result<CompilePlan> plan(const Request& request, const PlanRules& rules) const override {
    return plan_compile(request, rules);
  }

  Result<> check_contents(const Request& request, const CompilePlan& plan) const override {
    return check_names_in_memory(request, plan);
  }

  std::vector<std::string> include_folders(const Invocation& invocation) const override {
    std::vector<std::string> folders;
    for (const NvrtcOption& option : scan_options(invocation.options)) {
      if (option.kind == OptionKind::include_path && !option.value.empty())
        folders.emplace_back(option.value);
    }
    return folders;
  }

  bool shows_hidden_name(const CompileOutput& output) const override {
    return shows_hidden_program_name(output);
  }
  bool likely_shows_name(const Request& request) const override { return likely_shows_program_name(request); }
  bool shows_real_name(const CompileOutput& output) const override { return shows_real_program_name(output); }

  bool shows_stand_in(const CompileOutput& output) const override { return has_stand_in(output.ptx); }
  bool may_be_faulty(const Request& request, const CompileOutput& output, HiddenFiles hidden) const override {
    return old_entry_may_be_faulty(request, output, hidden);
  }

  const SnapshotRules* snapshot_rules() const override { return &nvrtc_snapshot_rules(); }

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
