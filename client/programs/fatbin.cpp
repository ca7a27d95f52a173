#include <unistd.h>

#include <algorithm>

#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/programs/program.hpp"
#include "client/programs/source.hpp"
#include "client/programs/toolkit_folders.hpp"
#include "client/toolkit/background_use.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/os/shared_library.hpp"
#include "common/request/kernel_symbols.hpp"

namespace kcache::core {
namespace {

// Prefers the nvFatbin beside the source's NVRTC. CUDA 12 installs each wheel in a folder of its own.
Result<SharedLibrary> open_nvfatbin(const std::string& toolkit_place) {
  std::vector<std::string> folders;
  const auto toolkit = toolkit_folders(toolkit_place);
  if (toolkit) folders = {toolkit->libraries + "/", toolkit->libraries + "/../../nvfatbin/lib/"};
  // With an empty folder, the dynamic linker searches.
  folders.emplace_back();
  const LoadingLibrary loading;
  for (const std::string& folder : folders) {
    for (const char* name : {"libnvfatbin.so.13", "libnvfatbin.so.12"}) {
      load_for_background_use(folder + name);
      auto library = SharedLibrary::open({folder + name});
      if (!library) continue;
      if (const auto prepared = prepare_for_background_use(folder + name); !prepared) return prepared.error();
      return library;
    }
  }
  return Error{ErrorCode::not_found, "a fatbin needs libnvfatbin of CUDA 12.4 or later, which is neither " +
                                         (toolkit ? "in " + toolkit->libraries : "in a toolkit") +
                                         " nor on the library path. The wheel nvidia-nvfatbin has it"};
}

Result<std::string> pack_fatbin(const SharedLibrary& nvfatbin, const kcache_source& source,
                                std::span<ProgramHandle> parts) {
  const auto call = [&](const std::string& function, auto... arguments) -> Result<> {
    const int status = nvfatbin.call(-1, function, arguments...);
    if (status == 0) return {};
    return Error{ErrorCode::compile_failed,
                 function + " failed with status " + std::to_string(status) + "\n"};
  };
  void* handle = nullptr;
  const char* no_options[] = {nullptr};
  Result<> done = call("nvFatbinCreate", &handle, no_options, size_t{0});
  if (!done) return done.error();
  const std::string name = file_name(parts.front()->name);
  for (size_t index = 0; index < parts.size() && done; ++index) {
    const CompileOutput& output = parts[index]->output;
    // nvFatbin takes an architecture without its prefix, as in "90a".
    const std::string& full_arch = source.fatbin_archs[index];
    const std::string arch = full_arch.substr(full_arch.find('_') + 1);
    if (!output.cubin.empty()) {
      done = call("nvFatbinAddCubin", handle, output.cubin.data(), output.cubin.size(), arch.c_str(),
                  name.c_str());
    } else if (!output.ltoir.empty()) {
      done = call("nvFatbinAddLTOIR", handle, output.ltoir.data(), output.ltoir.size(), arch.c_str(),
                  name.c_str(), "");
    } else {
      done = call("nvFatbinAddPTX", handle, output.ptx.c_str(), output.ptx.size() + 1, arch.c_str(),
                  name.c_str(), "");
    }
  }
  size_t size = 0;
  if (done) done = call("nvFatbinSize", handle, &size);
  std::string fatbin(size, '\0');
  if (done) done = call("nvFatbinGet", handle, fatbin.data());
  static_cast<void>(call("nvFatbinDestroy", &handle));
  if (!done) return done.error();
  return fatbin;
}

// A fatbin counts as a hit only if all its parts were.
Served served_as_a_whole(std::span<ProgramHandle> parts) {
  for (const Served served : {Served::local, Served::compiled, Served::joined}) {
    if (std::ranges::any_of(parts, [&](const ProgramHandle& part) { return part->served == served; }))
      return served;
  }
  return Served::hit;
}

}  // namespace

ProgramHandle make_fatbin(const kcache_source& source, std::span<ProgramHandle> parts) {
  const auto fail = [&](const Error& error) { return make_program(source.request, error); };
  for (ProgramHandle& part : parts) {
    if (part->error) return std::move(part);
    if (part->lowered_names != parts.front()->lowered_names)
      return fail(Error::invalid("a name expression of " + printable(part->name) +
                                 " has different lowered names on these architectures"));
  }
  Result<std::string> fatbin;
  const auto open_and_pack = [&] {
    const auto nvfatbin = open_nvfatbin(source.request.toolkit_place);
    fatbin = nvfatbin ? pack_fatbin(*nvfatbin, source, parts) : nvfatbin.error();
  };
  if (!run_before_exit(open_and_pack)) return fail(CancelScope::error());
  if (!fatbin) return fail(fatbin.error());

  ProgramHandle program(new kcache_program);
  const kcache_program& first = *parts.front();
  program->name = first.name;
  program->lowered_names = first.lowered_names;
  program->served = served_as_a_whole(parts);
  program->output.toolkit_version = first.output.toolkit_version;
  program->fatbin = std::move(*fatbin);
  program->fatbin_kernels = kernel_symbols(first.output);
  for (const ProgramHandle& part : parts) {
    if (!contains(program->output.log, part->output.log)) program->output.log += part->output.log;
  }
  return program;
}

}  // namespace kcache::core
