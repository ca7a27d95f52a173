#include "common/tools/nvrtc/nvrtc.hpp"

#include "common/tools/nvrtc/input/nvrtc_plan.hpp"
#include "common/tools/nvrtc/memory/file_macros.hpp"

namespace kcache::core {

void NvrtcCall::add_headers(const std::vector<Header>& headers) {
  for (const Header& header : headers) {
    header_names.push_back(header.name.c_str());
    header_texts.push_back(header.text.c_str());
  }
}

Result<std::unique_ptr<Compiler>> Nvrtc::load(const std::vector<std::string>& libraries) {
  // This opens the builtins first. NVRTC asks for them by soname, and would otherwise search the whole
  // system.
  const auto library = SharedLibrary::open(libraries);
  if (!library) return Error{ErrorCode::io, "cannot load NVRTC: " + library.error().message};
  if (library->find("nvrtcGetSupportedArchs") == nullptr) {
    return Error{ErrorCode::io, "cannot load NVRTC: the library is not that of CUDA 12 or later"};
  }
  return {std::make_unique<Nvrtc>(*library)};
}

bool Nvrtc::install_bundled_headers(const std::string& folder) const {
  const char* log = nullptr;
  return invoke("InstallBundledHeaders", folder.c_str(), 0U, &log) == status_success;
}

CompileOutput Nvrtc::run(const Request& request) const {
  const NvrtcInput& input = nvrtc_input(request);
  const std::vector<std::string> options = options_with_arch(request, nvrtc_arch_flag);
  NvrtcCall call;
  call.name = request.name.c_str();
  call.source = input.source.text.c_str();
  for (const auto& set : input.header_sets) call.add_headers(set->headers);
  call.options = c_strings(options);
  call.name_expressions = c_strings(request.name_expressions);
  return compile(call);
}

CompileOutput Nvrtc::warm_up() const {
  const std::string arch = std::string(nvrtc_arch_flag) + "sm_" + std::to_string(info().architectures.at(0));
  NvrtcCall call;
  call.name = "warm_up.cu";
  // CUDA 12.4 and earlier have __builtin_FILE() only in C++20.
  call.options = {arch.c_str(), "-std=c++20"};
  CompileOutput output;
  FileMacros::find_callers([&](std::string_view trial) {
    const std::string source =
        "__global__ void warm_up(float* x) { x[threadIdx.x] *= 2; }" + std::string(trial);
    call.source = source.c_str();
    output = compile(call);
  });
  return output;
}

CompilerInfo Nvrtc::info() const {
  CompilerInfo info;
  invoke("Version", &info.major, &info.minor);
  int count = 0;
  invoke("GetNumSupportedArchs", &count);
  info.architectures.resize(static_cast<size_t>(count));
  invoke("GetSupportedArchs", info.architectures.data());
  info.has_pch = has_symbol("nvrtcSetPCHHeapSize");
  return info;
}

CompileOutput Nvrtc::compile(const NvrtcCall& call) const {
  CompileOutput result;
  result.toolkit_version = info().version();
  void* program = nullptr;
  result.status =
      invoke("CreateProgram", &program, call.source, call.name, static_cast<int>(call.header_names.size()),
             call.header_texts.data(), call.header_names.data());
  if (result.status != status_success) return result;
  for (const char* expression : call.name_expressions) {
    if (result.status == status_success) result.status = invoke("AddNameExpression", program, expression);
  }
  if (result.status == status_success) {
    result.status =
        invoke("CompileProgram", program, static_cast<int>(call.options.size()), call.options.data());
  }
  result.log = without_final_nul(output(program, "ProgramLog"));
  result.cubin = output(program, "CUBIN");
  result.ptx = without_final_nul(output(program, "PTX"));
  result.ltoir = output(program, "LTOIR");
  result.optixir = output(program, "OptiXIR");
  result.tileir = output(program, "TileIR");
  for (const char* expression : call.name_expressions) {
    if (result.status != status_success) break;
    const char* lowered = nullptr;
    invoke("GetLoweredName", program, expression, &lowered);
    result.lowered_names.emplace_back(lowered != nullptr ? lowered : "");
  }
  if (call.destroys_program) invoke("DestroyProgram", &program);
  return result;
}

}  // namespace kcache::core
