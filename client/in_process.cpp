#include "client/in_process.hpp"

#include <sys/mman.h>

#include <map>

#include "client/fork_safety.hpp"
#include "common/invocation.hpp"
#include "common/nvjitlink.hpp"
#include "common/nvrtc.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

// The path of a copy of the library in memory, which the dynamic linker takes for another library. There is
// one for each interruption. It stays open, so that its path is never another's.
Result<std::string> unused_copy_of(const std::string& library) {
  static constinit std::map<std::pair<std::string, unsigned>, std::string>* copies = nullptr;
  const std::pair key(library, InsideCompiler::interruptions());
  {
    const std::lock_guard lock(state_mutex);
    if (copies == nullptr) copies = new std::remove_pointer_t<decltype(copies)>;
    if (copies->contains(key)) return copies->at(key);
  }
  const auto bytes = read_file(library);
  if (!bytes) return bytes.error();
  Descriptor copy(memfd_create("kcache-compiler", MFD_CLOEXEC));
  if (!copy || !write_all(copy.get(), *bytes)) return system_failure("cannot copy " + library, errno);
  const std::lock_guard lock(state_mutex);
  const auto [known, is_new] = copies->try_emplace(key, "/proc/self/fd/" + std::to_string(copy.get()));
  if (is_new) copy.release();
  return known->second;
}

// `Compiler` is Nvrtc or NvJitLink.
template <typename Compiler>
Result<Compiler> load_compiler(const OwnToolkit& toolkit) {
  auto libraries = toolkit.libraries();
  if (!libraries) return libraries.error();
  if (InsideCompiler::interruptions() > 0) {
    const auto copy = unused_copy_of(libraries->front());
    if (!copy) return copy.error();
    libraries->front() = *copy;
    // The copy has no folder in which to find its builtins, so they are loaded for it.
    if (libraries->size() == 1 && toolkit.files()) {
      for (size_t index = 1; index < toolkit.files()->size(); ++index)
        libraries->push_back((*toolkit.files())[index].readable_path());
    }
  }
  const LoadingLibrary loading;
  return Compiler::load(*libraries);
}

Result<Compiled> compile_with(const Nvrtc& nvrtc, Request& request) {
  Compiled compiled;
  const CompilerInfo info = nvrtc.info();
  const std::string device_arch = request.arch;
  if (request.ptx_if_newer) compiled.fitted_arch = info.ptx_arch_for(request.arch).value_or("");
  if (!compiled.fitted_arch.empty()) request.arch = compiled.fitted_arch;
  if (!request.arch.empty() && request.arch != default_arch) {
    if (const auto known = info.check_arch(request.arch); !known) return known.error();
  }
  const std::vector<std::string> options = in_process_options(request);
  NvrtcCall call;
  call.name = request.name.c_str();
  call.source = request.source.text.c_str();
  for (const auto& set : request.header_sets) call.add_headers(set->headers);
  call.options = c_strings(options);
  call.name_expressions = c_strings(request.name_expressions);
  compiled.output = nvrtc.compile(call);
  if (!compiled.fitted_arch.empty()) compiled.output.log += info.ptx_note(device_arch);
  return compiled;
}

}  // namespace

Result<Compiled> compile_in_process(Request request, const Error& bypass) {
  const auto also = [&](const Error& error) {
    return Error{bypass.code, bypass.message + ". Compiling in-process failed too: " + error.message};
  };
  const auto toolkit = OwnToolkit::find(request.tool(), request.toolkit_place);
  if (!toolkit) return toolkit.error();
  const InsideCompiler inside;
  Result<Compiled> compiled;
  if (request.is_link()) {
    const auto linker = load_compiler<NvJitLink>(*toolkit);
    if (!linker) return also(linker.error());
    compiled->output = linker->link(in_process_options(request), request.inputs);
  } else {
    const auto nvrtc = load_compiler<Nvrtc>(*toolkit);
    if (!nvrtc) return also(nvrtc.error());
    compiled = compile_with(*nvrtc, request);
  }
  if (compiled) compiled->bypass = bypass;
  return compiled;
}

Result<> install_bundled_headers(const OwnToolkit& toolkit, const std::string& folder) {
  const InsideCompiler inside;
  const auto nvrtc = load_compiler<Nvrtc>(toolkit);
  if (nvrtc && nvrtc->install_bundled_headers(folder)) return {};
  return Error{ErrorCode::unsupported, "NVRTC cannot install bundled headers in " + in_quotes(folder)};
}

}  // namespace kcache::core
