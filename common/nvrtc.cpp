#include "common/nvrtc.hpp"

namespace kcache::core {
namespace {

constexpr int nvrtc_internal_error = 11;

}  // namespace

void NvrtcCall::add_headers(const std::vector<Header>& headers) {
  for (const Header& header : headers) {
    header_names.push_back(header.name.c_str());
    header_texts.push_back(header.text.c_str());
  }
}

Result<Nvrtc> Nvrtc::load(const std::vector<std::string>& libraries) {
  // Builtins first. NVRTC asks for them by soname, and would otherwise search the whole system.
  const auto library = SharedLibrary::open(libraries);
  if (!library) return Error{ErrorCode::io, "cannot load NVRTC: " + library.error().message};
  if (library->find("nvrtcGetSupportedArchs") == nullptr) {
    return Error{ErrorCode::io, "cannot load NVRTC: the library is not that of CUDA 12 or later"};
  }
  return Nvrtc(*library);
}

template <typename... Arguments>
int Nvrtc::invoke(const std::string& function, Arguments... arguments) const {
  return library_.call(nvrtc_internal_error, function, arguments...);
}

bool Nvrtc::install_bundled_headers(const std::string& folder) const {
  const char* log = nullptr;
  return invoke("nvrtcInstallBundledHeaders", folder.c_str(), 0U, &log) == nvrtc_success;
}

void Nvrtc::set_pch_heap_size(size_t bytes) const {
  invoke("nvrtcSetPCHHeapSize", bytes);
}

std::string Nvrtc::output(void* program, const std::string& what) const {
  size_t size = 0;
  if (invoke("nvrtcGet" + what + "Size", program, &size) != nvrtc_success || size == 0) return {};
  std::string bytes(size, '\0');
  if (invoke("nvrtcGet" + what, program, bytes.data()) != nvrtc_success) return {};
  return bytes;
}

CompilerInfo Nvrtc::info() const {
  CompilerInfo info;
  invoke("nvrtcVersion", &info.major, &info.minor);
  int count = 0;
  invoke("nvrtcGetNumSupportedArchs", &count);
  info.architectures.resize(static_cast<size_t>(count));
  invoke("nvrtcGetSupportedArchs", info.architectures.data());
  info.has_pch = library_.find("nvrtcSetPCHHeapSize") != nullptr;
  return info;
}

CompileOutput Nvrtc::compile(const NvrtcCall& call) const {
  CompileOutput result;
  result.toolkit_version = info().version();
  void* program = nullptr;
  result.status =
      invoke("nvrtcCreateProgram", &program, call.source, call.name,
             static_cast<int>(call.header_names.size()), call.header_texts.data(), call.header_names.data());
  if (result.status != nvrtc_success) return result;
  for (const char* expression : call.name_expressions) {
    if (result.status == nvrtc_success) result.status = invoke("nvrtcAddNameExpression", program, expression);
  }
  if (result.status == nvrtc_success) {
    result.status =
        invoke("nvrtcCompileProgram", program, static_cast<int>(call.options.size()), call.options.data());
  }
  result.log = without_final_nul(output(program, "ProgramLog"));
  result.cubin = output(program, "CUBIN");
  result.ptx = without_final_nul(output(program, "PTX"));
  result.ltoir = output(program, "LTOIR");
  result.optixir = output(program, "OptiXIR");
  result.tileir = output(program, "TileIR");
  for (const char* expression : call.name_expressions) {
    if (result.status != nvrtc_success) break;
    const char* lowered = nullptr;
    invoke("nvrtcGetLoweredName", program, expression, &lowered);
    result.lowered_names.emplace_back(lowered != nullptr ? lowered : "");
  }
  if (call.creates_pch && result.status == nvrtc_success)
    result.status = invoke("nvrtcGetPCHCreateStatus", program);
  invoke("nvrtcDestroyProgram", &program);
  return result;
}

}  // namespace kcache::core
