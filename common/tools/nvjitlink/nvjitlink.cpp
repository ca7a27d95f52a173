#include "common/tools/daemon_link.hpp"
#include "common/tools/nvjitlink/nvjitlink_tool.hpp"
#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/nvrtc/input/source_rules.hpp"

namespace kcache::core {
namespace {

// Sends each write to standard error to the daemon at once. nvJitLink names a duplicate symbol only there,
// and may crash straight afterwards.
void relay_standard_error() {
  cookie_io_functions_t functions{};
  functions.write = [](void* /*cookie*/, const char* bytes, size_t size) {
    constexpr size_t max_relayed_bytes = 16'384;
    send_to_daemon(frame(FrameType::printed, std::string(bytes, std::min(size, max_relayed_bytes))));
    return static_cast<ssize_t>(size);
  };
  stderr = fopencookie(nullptr, "w", functions);
  setvbuf(stderr, nullptr, _IONBF, 0);
}

class NvJitLink final : public NvidiaCompiler {
 public:
  explicit NvJitLink(SharedLibrary library) : NvidiaCompiler(library, nvjitlink_internal_error) {}

  std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const override;

  CompileOutput run(const Request& request) const override {
    return link(options_with_arch(request, nvjitlink_arch_flag), link_inputs(request));
  }

  CompileOutput warm_up() const override {
    const char* ptx = ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry warm_up() { ret; }\n";
    return link({"-arch=sm_80"}, {{InputType::ptx, "warm_up.ptx", Content::of(ptx)}});
  }

  CompilerInfo info() const override {
    CompilerInfo info;
    if (invoke("Version", &info.major, &info.minor) == 0) return info;
    // A release without nvJitLinkVersion() is one of CUDA 12. Its newest versioned name gives the minor
    // version.
    info.major = 12;
    while (has_symbol("__nvJitLinkCreate_12_" + std::to_string(info.minor + 1))) ++info.minor;
    return info;
  }

  CompileOutput link(const std::vector<std::string>& options, const std::vector<LinkInput>& inputs) const {
    CompileOutput result;
    result.toolkit_version = info().version();
    void* link = nullptr;
    result.status = invoke("Create", &link, static_cast<uint32_t>(options.size()), c_strings(options).data());
    // `failed_step` counts the calls after Create: one for each input, and then one for Complete.
    for (const LinkInput& input : inputs) {
      if (result.status != 0) break;
      ++result.failed_step;
      result.status = invoke("AddData", link, input.type, input.content.text.c_str(),
                             input.content.text.size(), input.c_name());
    }
    if (result.status == 0) {
      result.status = invoke("Complete", link);
      ++result.failed_step;
    }
    if (result.status == 0) result.failed_step = 0;
    if (link == nullptr) return result;
    result.log = without_final_nul(output(link, "ErrorLog"));
    result.info_log = without_final_nul(output(link, "InfoLog"));
    if (result.status == 0) {
      result.cubin = output(link, "LinkedCubin");
      if (result.cubin.empty()) result.ptx = without_final_nul(output(link, "LinkedPtx"));
    }
    invoke("Destroy", &link);
    return result;
  }

 private:
  // The first releases of nvJitLink export only versioned names, such as __nvJitLinkCreate_12_0.
  std::string symbol_of(const std::string& function) const override {
    const std::string plain = "nvJitLink" + function;
    return has_symbol(plain) ? plain : "__" + plain + "_12_0";
  }
};

class LinkTask final : public WorkerTask {
 public:
  LinkTask(const NvJitLink& linker, const std::vector<std::string>& options, std::vector<LinkInput> inputs)
      : linker_(linker), options_(options), inputs_(std::move(inputs)) {}

  CompileOutput run() override {
    relay_standard_error();
    return linker_.link(options_, inputs_);
  }

  // The line information of an input may name NVRTC's own text.
  bool is_made_up_name(std::string_view name) const override { return is_name_of_generated_text(name); }

 private:
  const NvJitLink& linker_;
  const std::vector<std::string>& options_;
  const std::vector<LinkInput> inputs_;
};

std::unique_ptr<WorkerTask> NvJitLink::make_task(const WorkerInput& input) const {
  auto inputs = decode_record<std::vector<LinkInput>>(input.tool_input);
  if (!inputs) return nullptr;
  return std::make_unique<LinkTask>(*this, input.invocation.options, std::move(*inputs));
}

}  // namespace

Result<std::unique_ptr<Compiler>> load_nvjitlink(const std::vector<std::string>& libraries) {
  const auto library = SharedLibrary::open(libraries);
  if (!library) return Error{ErrorCode::io, "cannot load nvJitLink: " + library.error().message};
  if (library->find("nvJitLinkCreate") == nullptr && library->find("__nvJitLinkCreate_12_0") == nullptr) {
    return Error{ErrorCode::io, "cannot load nvJitLink: the library has none of its functions"};
  }
  return {std::make_unique<NvJitLink>(*library)};
}

}  // namespace kcache::core
