#include "client/in_process.hpp"

#include "client/fork_safety.hpp"
#include "common/invocation.hpp"
#include "common/nvjitlink.hpp"
#include "common/nvrtc.hpp"

namespace kcache::core {
namespace {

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
  const auto libraries = toolkit->libraries();
  if (!libraries) return also(libraries.error());

  const ForkBarrier barrier;
  Result<Compiled> compiled;
  if (request.is_link()) {
    const auto linker = NvJitLink::load(*libraries);
    if (!linker) return also(linker.error());
    compiled->output = linker->link(in_process_options(request), request.inputs);
  } else {
    const auto nvrtc = Nvrtc::load(*libraries);
    if (!nvrtc) return also(nvrtc.error());
    compiled = compile_with(*nvrtc, request);
  }
  if (compiled) compiled->bypass = bypass;
  return compiled;
}

}  // namespace kcache::core
