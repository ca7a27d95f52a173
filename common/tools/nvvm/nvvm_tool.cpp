#include "common/tools/nvvm/nvvm_tool.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "common/tools/validation.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {
namespace {

// The wheels of CUDA 12 have the library without a number.
constexpr const char* nvvm_majors[] = {"4", ""};

constexpr ToolInfo nvvm_info{
    .name = "libNVVM",
    .library = "libnvvm.so",
    .operation = "compile NVVM IR",
    .number = 2,
    .request_tag = kcache_v1_Request_compile_nvvm_tag,
    .unnamed_request = "the NVVM program",
    .status_header = "nvvm.h",
    .variables = compiler_variables,
    .majors = nvvm_majors,
};

class NvvmTool final : public Tool {
 public:
  constexpr NvvmTool() : Tool(nvvm_info) {}

  // `top` may also be the folder of NVRTC, in a system install or in a conda environment.
  std::vector<std::string> further_places(std::string_view top) const override {
    std::vector<std::string> places{"/nvvm/lib64", "/cuda_nvcc/nvvm/lib64"};
    if (top.ends_with("/lib64")) places.emplace_back("/../nvvm/lib64");
    if (top.ends_with("-linux/lib")) places.emplace_back("/../../../nvvm/lib64");
    return places;
  }

  Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries) const override {
    return load_nvvm(libraries);
  }

  Request make_request() const override {
    Request request;
    request.tool = this;
    request.input = NvvmInput();
    return request;
  }

  void write_input(const Request& request, bool with_contents, FieldWriter& out) const override {
    for (const NvvmModule& module : nvvm_input(request).modules) {
      out.message(kcache_v1_CompileNvvm_modules_tag, [&] {
        out.bytes(kcache_v1_CompileNvvm_Module_name_tag, module.name);
        out.number(kcache_v1_CompileNvvm_Module_is_lazy_tag, module.is_lazy ? 1 : 0);
        out.message(kcache_v1_CompileNvvm_Module_content_tag,
                    [&] { write_content(out, module.content, with_contents); });
      });
    }
    out.number(kcache_v1_CompileNvvm_only_verifies_tag, nvvm_input(request).only_verifies ? 1 : 0);
  }

  Result<> read_input(const FieldReader& in, Request& request) const override {
    NvvmInput& input = nvvm_input(request);
    for (const std::string_view message : in.elements(kcache_v1_CompileNvvm_modules_tag)) {
      const FieldReader module(message);
      auto content = read_content(module.bytes(kcache_v1_CompileNvvm_Module_content_tag));
      if (!content) return content.error();
      input.modules.push_back({std::string(module.bytes(kcache_v1_CompileNvvm_Module_name_tag)),
                               std::move(*content),
                               module.number(kcache_v1_CompileNvvm_Module_is_lazy_tag) != 0});
    }
    input.only_verifies = in.number(kcache_v1_CompileNvvm_only_verifies_tag) != 0;
    return {};
  }

  uint64_t input_size(const Request& request) const override {
    uint64_t size = 0;
    for (const NvvmModule& module : nvvm_input(request).modules) size = add_sizes(size, module.content.size);
    return size;
  }

  bool has_contents(const Request& request) const override {
    return std::ranges::all_of(nvvm_input(request).modules, &Content::present, &NvvmModule::content);
  }

  Result<> check_input(const Request& request) const override {
    const std::vector<NvvmModule>& modules = nvvm_input(request).modules;
    if (modules.empty()) return Error::invalid("an NVVM program needs a module");
    if (std::ranges::any_of(modules, has_nul, &NvvmModule::name))
      return nul_byte_in("the name of a module", *this);
    return {};
  }

  void hash_input(const Request& request, Hasher& hasher) const override {
    hasher.field("only verifies", nvvm_input(request).only_verifies ? 1 : 0);
    for (const NvvmModule& module : nvvm_input(request).modules) {
      hasher.field("module name", module.name)
          .field("module", module.content.digest())
          .field("is lazy", module.is_lazy ? 1 : 0);
    }
  }

  std::string input_for_worker(const Request& request) const override {
    return encode_record(nvvm_input(request));
  }

  // libNVVM's "-arch=" is one of NVRTC's spellings.
  std::vector<ArchOption> arch_options(const std::vector<std::string>& options) const override {
    return find_arch_options(options);
  }

  Result<CompilePlan> plan(const Request& request, const PlanRules& /*rules*/) const override {
    if (request.arch != default_arch && !has_arch_option(request))
      return Error::invalid("libNVVM takes its architecture only from an option");
    CompilePlan plan;
    plan.invocation.options = request.options;
    plan.invocation.working_directory = plan.paths.hide("cwd", "");
    // A module may have debug information, which names source files.
    plan.invocation.file_times = true;
    plan.arch = default_arch;
    for (const ArchOption& option : arch_options(request.options)) plan.arch = option.arch;
    return plan;
  }

  InputSummary summarize(const Request& request) const override {
    InputSummary summary;
    Hasher source;
    hash_input(request, source);
    summary.source = source.finish();
    for (const NvvmModule& module : nvvm_input(request).modules)
      summary.parts.emplace_back(module.name, module.content.digest());
    return summary;
  }

  std::string entry_name(const Request& request) const override {
    const NvvmInput& input = nvvm_input(request);
    const std::string name = input.modules.empty() ? unnamed_module : input.modules.front().name;
    return input.only_verifies ? "verifying " + name : name;
  }
};

}  // namespace

const Tool& nvvm_tool() {
  static constexpr NvvmTool tool;
  return tool;
}

}  // namespace kcache::core
