#include "common/tools/nvjitlink/nvjitlink_tool.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/validation.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

constexpr ToolInfo nvjitlink_info{
    .name = "nvJitLink",
    .library = "libnvJitLink.so",
    .operation = "link",
    .number = 1,
    .request_tag = kcache_v1_Request_link_tag,
    .unnamed_request = "the link",
    .status_header = "nvJitLink.h",
    .crash_message = "nvJitLink crashed with SIGSEGV. An input that is damaged can do that",
    .variables = compiler_variables,
};

// nvJitLink begins an error that it prints with this.
constexpr std::string_view error_mark = "@E@";
constexpr int nvjitlink_thread_pool_error = 7;

// A link has no source. Stored keys were made with the digest of an empty one, so that stays.
Hasher& hash_empty_source(Hasher& hasher) {
  return hasher.field("source", content_digest(""));
}

class NvJitLinkTool final : public Tool {
 public:
  constexpr NvJitLinkTool() : Tool(nvjitlink_info) {}

  // CUDA 12 installs each wheel in a folder of its own, and users name NVRTC's folder as the toolkit.
  std::vector<std::string> further_places(std::string_view top) const override {
    std::vector<std::string> places{"/cuda_nvrtc/lib", "/nvjitlink/lib"};
    if (top.ends_with("/cuda_nvrtc")) places.emplace_back("/../nvjitlink/lib");
    if (top.ends_with("/cuda_nvrtc/lib")) places.emplace_back("/../../nvjitlink/lib");
    return places;
  }

  Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries) const override {
    return load_nvjitlink(libraries);
  }

  Request make_request() const override {
    Request request;
    request.tool = this;
    request.input = std::vector<LinkInput>();
    return request;
  }

  void write_input(const Request& request, bool with_contents, FieldWriter& out) const override {
    for (const LinkInput& input : link_inputs(request)) {
      out.message(kcache_v1_Link_inputs_tag, [&] {
        out.number(kcache_v1_Link_Input_type_tag, static_cast<uint64_t>(input.type));
        out.bytes(kcache_v1_Link_Input_name_tag, input.name);
        out.number(kcache_v1_Link_Input_name_is_empty_tag, input.name_is_empty ? 1 : 0);
        out.message(kcache_v1_Link_Input_content_tag,
                    [&] { write_content(out, input.content, with_contents); });
      });
    }
  }

  Result<> read_input(const FieldReader& in, Request& request) const override {
    for (const std::string_view message : in.elements(kcache_v1_Link_inputs_tag)) {
      const FieldReader input(message);
      auto content = read_content(input.bytes(kcache_v1_Link_Input_content_tag));
      if (!content) return content.error();
      link_inputs(request).push_back({static_cast<InputType>(input.number(kcache_v1_Link_Input_type_tag)),
                                      std::string(input.bytes(kcache_v1_Link_Input_name_tag)),
                                      std::move(*content),
                                      input.number(kcache_v1_Link_Input_name_is_empty_tag) != 0});
    }
    return {};
  }

  uint64_t input_size(const Request& request) const override {
    uint64_t size = 0;
    for (const LinkInput& input : link_inputs(request)) size = add_sizes(size, input.content.size);
    return size;
  }

  bool has_contents(const Request& request) const override {
    return std::ranges::all_of(link_inputs(request), &Content::present, &LinkInput::content);
  }

  Result<> check_input(const Request& request) const override {
    if (link_inputs(request).empty()) return Error::invalid("a link needs an input");
    for (const LinkInput& input : link_inputs(request)) {
      if (has_nul(input.name)) return nul_byte_in("the name of an input", *this);
      if (auto whole = check_whole(input); !whole) return whole;
    }
    return {};
  }

  void hash_input(const Request& request, Hasher& hasher) const override {
    hash_empty_source(hasher);
    for (const LinkInput& input : link_inputs(request)) {
      hasher.field("input type", static_cast<uint64_t>(input.type))
          .field("input name", input.name)
          .field("input", input.content.digest());
      if (input.name_is_empty) hasher.field("input name is empty", 1);
    }
  }

  std::string input_for_worker(const Request& request) const override {
    return encode_record(link_inputs(request));
  }

  // nvJitLink's "-arch=" is one of NVRTC's spellings.
  std::vector<ArchOption> arch_options(const std::vector<std::string>& options) const override {
    return find_arch_options(options);
  }

  Result<> ask_for(Output output, Request& request) const override {
    if (output != Output::cubin && output != Output::ptx)
      return Error::invalid("a link gives a cubin or PTX");
    if (output == Output::ptx) add_link_option(request, "-ptx");
    return Tool::ask_for(output, request);
  }

  Result<CompilePlan> plan(const Request& request, const PlanRules& /*rules*/) const override {
    if (std::ranges::count(request.options, "-time") > 0) {
      return Error::unsupported("the option \"-time\" works only in the calling process");
    }
    CompilePlan plan;
    plan.invocation.options = options_with_arch(request, nvjitlink_arch_flag);
    plan.invocation.working_directory = plan.paths.hide("cwd", "");
    // Any input may have line information, and then nvJitLink records the times of its source files.
    plan.invocation.file_times = true;
    for (const ArchOption& option : arch_options(plan.invocation.options)) plan.arch = option.arch;
    return plan;
  }

  Result<> finish_output(const Request& request, const std::string& printed,
                         CompileOutput& output) const override {
    // After printing "Multiple definition", nvJitLink may report success for code that has either of the two
    // definitions.
    if (output.status == status_success && printed.starts_with(error_mark)) {
      output.status = nvjitlink_internal_error;
      output.failed_step = static_cast<uint32_t>(link_inputs(request).size() + 1);
      output.cubin.clear();
      output.ptx.clear();
    }
    if (output.status == status_success && !printed.empty())
      return Error::unsupported("the linker prints something");
    output.log.insert(0, readable(printed));
    return {};
  }

  std::string readable(std::string printed) const override {
    for (size_t at = printed.find(error_mark); at != std::string::npos; at = printed.find(error_mark, at))
      printed.erase(at, error_mark.size());
    return printed;
  }

  // nvJitLink also reports an internal error for faults of the input. The only such fault that is stored is
  // an undefined symbol, which the preload library meets whenever it tries out PTX that calls into another
  // input.
  bool is_repeatable(const CompileOutput& output) const override {
    if (contains(output.log, "Undefined reference to")) return true;
    return output.status != nvjitlink_internal_error && output.status != nvjitlink_thread_pool_error;
  }

  InputSummary summarize(const Request& request) const override {
    InputSummary summary;
    Hasher source;
    hash_empty_source(source);
    for (const LinkInput& input : link_inputs(request)) {
      summary.parts.emplace_back(input.name, input.content.digest());
      source.field("input", input.content.digest());
    }
    summary.source = source.finish();
    return summary;
  }

  std::string log_name(const Request& /*request*/) const override { return "link"; }

  std::string entry_name(const Request& request) const override {
    constexpr size_t long_enough = 256;
    std::string name;
    for (const LinkInput& input : link_inputs(request)) {
      if (name.size() >= long_enough) break;
      if (!name.empty()) name += " + ";
      name += input.name;
    }
    return name;
  }
};

}  // namespace

const Tool& nvjitlink_tool() {
  static constexpr NvJitLinkTool tool;
  return tool;
}

void add_link_option(Request& link, const char* option) {
  if (std::ranges::count(link.options, option) == 0) link.options.emplace_back(option);
}

}  // namespace kcache::core
