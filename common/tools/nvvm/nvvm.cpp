#include "common/tools/nvvm/nvvm_tool.hpp"

namespace kcache::core {
namespace {

constexpr const char* trivial_module = R"(target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-i128:128:128-f32:32:32-f64:64:64)"
                                       R"(-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64"
define void @warm_up() { ret void }
!nvvm.annotations = !{!0}
!0 = !{void ()* @warm_up, !"kernel", i32 1}
!nvvmir.version = !{!1}
!1 = !{i32 2, i32 0}
)";

class Nvvm final : public NvidiaCompiler {
 public:
  explicit Nvvm(SharedLibrary library) : NvidiaCompiler(library, nvvm_invalid_program) {}

  std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const override;

  CompilerInfo info() const override {
    CompilerInfo info;
    invoke("Version", &info.major, &info.minor);
    return info;
  }

  CompileOutput run(const Request& request) const override {
    return compile(request.options, nvvm_input(request));
  }

  CompileOutput warm_up() const override { return compile({}, {{{"warm_up", Content::of(trivial_module)}}}); }

  CompileOutput compile(const std::vector<std::string>& options, const NvvmInput& input) const {
    CompileOutput result;
    result.toolkit_version = info().version();
    void* program = nullptr;
    result.status = invoke("CreateProgram", &program);
    if (result.status != status_success) return result;
    for (const NvvmModule& module : input.modules) {
      if (result.status != status_success) break;
      result.status = invoke(module.is_lazy ? "LazyAddModuleToProgram" : "AddModuleToProgram", program,
                             module.content.text.c_str(), module.content.text.size(), module.name.c_str());
    }
    if (result.status == status_success) {
      result.status = invoke(input.only_verifies ? "VerifyProgram" : "CompileProgram", program,
                             static_cast<int>(options.size()), c_strings(options).data());
    }
    result.log = without_final_nul(output(program, "ProgramLog"));
    std::string code = output(program, "CompiledResult");
    // PTX has one NUL, which is its last byte.
    if (code.find('\0') == code.size() - 1) {
      result.ptx = without_final_nul(std::move(code));
    } else {
      result.ltoir = std::move(code);
    }
    invoke("DestroyProgram", &program);
    return result;
  }

 private:
  std::string symbol_of(const std::string& function) const override { return "nvvm" + function; }
};

class NvvmTask final : public WorkerTask {
 public:
  NvvmTask(const Nvvm& compiler, const std::vector<std::string>& options, NvvmInput input)
      : compiler_(compiler), options_(options), input_(std::move(input)) {}

  CompileOutput run() override { return compiler_.compile(options_, input_); }

 private:
  const Nvvm& compiler_;
  const std::vector<std::string>& options_;
  const NvvmInput input_;
};

std::unique_ptr<WorkerTask> Nvvm::make_task(const WorkerInput& input) const {
  auto modules = decode_record<NvvmInput>(input.tool_input);
  if (!modules) return nullptr;
  return std::make_unique<NvvmTask>(*this, input.invocation.options, std::move(*modules));
}

}  // namespace

Result<std::unique_ptr<Compiler>> load_nvvm(const std::vector<std::string>& libraries) {
  const auto library = SharedLibrary::open(libraries);
  if (!library) return Error{ErrorCode::io, "cannot load libNVVM: " + library.error().message};
  if (library->find("nvvmCreateProgram") == nullptr)
    return Error{ErrorCode::io, "cannot load libNVVM: the library has none of its functions"};
  return {std::make_unique<Nvvm>(*library)};
}

}  // namespace kcache::core
