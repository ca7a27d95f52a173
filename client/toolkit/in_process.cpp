#include "client/toolkit/in_process.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/process/fork_safety.hpp"
#include "client/toolkit/background_use.hpp"
#include "common/tools/compiler.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

// The paths of the copies, by the library and the number of interruptions.
ProcessWide<std::map<std::pair<std::string, unsigned>, std::string>> library_copies;

// Returns the path of a copy in memory that no fork has interrupted: see InsideCompiler. The dynamic linker
// takes it for another library. The copy stays open, so that its path never refers to another file.
Result<std::string> uninterrupted_copy(const std::string& library) {
  const std::pair key(library, InsideCompiler::interruptions());
  if (const auto paths = library_copies.lock(); paths->contains(key)) return paths->at(key);
  const auto bytes = read_file(library);
  if (!bytes) return bytes.error();
  Descriptor copy(memfd_create("kcache-compiler", MFD_CLOEXEC));
  if (!copy || !write_all(copy.get(), *bytes)) return system_failure("cannot copy " + library, errno);
  const auto paths = library_copies.lock();
  const auto [known, is_new] = paths->try_emplace(key, "/proc/self/fd/" + std::to_string(copy.get()));
  if (is_new) copy.release();
  return known->second;
}

Result<std::unique_ptr<Compiler>> load_compiler(const OwnToolkit& toolkit) {
  auto libraries = toolkit.libraries();
  if (!libraries) return libraries.error();
  if (InsideCompiler::interruptions() > 0) {
    const auto copy = uninterrupted_copy(libraries->front());
    if (!copy) return copy.error();
    libraries->front() = *copy;
    // The copy has no folder in which to find its companions, so they are loaded for it.
    if (libraries->size() == 1 && toolkit.files()) {
      for (size_t index = 1; index < toolkit.files()->size(); ++index)
        libraries->push_back((*toolkit.files())[index].readable_path());
    }
  }
  const LoadingLibrary loading;
  std::for_each(libraries->rbegin(), libraries->rend(), load_for_background_use);
  auto compiler = toolkit.tool().load(*libraries);
  if (!compiler) return compiler;
  if (const auto prepared = prepare_for_background_use(libraries->front()); !prepared)
    return prepared.error();
  return compiler;
}

Result<Compiled> run_with(const Compiler& compiler, Request request) {
  Compiled compiled;
  const CompilerInfo info = compiler.info();
  const std::string device_arch = request.arch;
  if (request.ptx_if_newer) compiled.fitted_arch = info.ptx_arch_for(request.arch).value_or("");
  if (!compiled.fitted_arch.empty()) request.arch = compiled.fitted_arch;
  if (const auto known = check_known_arch(request, info); !known) return known.error();
  compiled.output = compiler.run(request);
  if (!compiled.fitted_arch.empty()) compiled.output.log += info.ptx_note(device_arch);
  return compiled;
}

Result<Compiled> load_and_compile(Request request, const Error& bypass) {
  const auto toolkit = OwnToolkit::find(*request.tool, request.toolkit_place);
  if (!toolkit) return toolkit.error();
  const InsideCompiler inside;
  const auto compiler = load_compiler(*toolkit);
  if (!compiler && compiler.error().code == ErrorCode::cancelled) return compiler.error();
  if (!compiler)
    return Error{bypass.code,
                 bypass.message + ". Compiling in-process failed too: " + compiler.error().message};
  Result<Compiled> compiled = run_with(**compiler, std::move(request));
  if (compiled) compiled->bypass = bypass;
  return compiled;
}

// A compiler cannot be stopped. So a caller that may cancel only waits for another thread, which goes on
// after the caller has left.
Result<Compiled> compile_on_other_thread(Request request, const Error& bypass) {
  struct Shared {
    Latch done;
    std::atomic<bool> is_abandoned = false;
    Result<Compiled> result;
  };
  const auto shared = std::make_shared<Shared>();
  const auto queued = run_in_background([shared, request = std::move(request), bypass] {
    try {
      if (!shared->is_abandoned) shared->result = compile_in_process(request, bypass);
    } catch (const std::exception&) {
      shared->result = Error{ErrorCode::out_of_memory, "out of memory"};
    }
    shared->done.open();
  });
  if (!queued) return queued.error();
  if (shared->done.wait()) return std::move(shared->result);
  shared->is_abandoned = true;
  return CancelScope::error();
}

}  // namespace

Result<Compiled> compile_in_process(Request request, const Error& bypass) {
  if (CancelScope::is_cancelled()) return CancelScope::error();
  if (CancelScope::can_cancel() && !is_background_thread())
    return compile_on_other_thread(std::move(request), bypass);
  Result<Compiled> compiled;
  if (!run_before_exit([&] { compiled = load_and_compile(std::move(request), bypass); }))
    return CancelScope::error();
  return compiled;
}

bool with_own_compiler(const OwnToolkit& toolkit, const std::function<bool(const Compiler&)>& use) {
  bool is_used = false;
  const auto load_and_use = [&] {
    const InsideCompiler inside;
    const auto compiler = load_compiler(toolkit);
    is_used = compiler && use(**compiler);
  };
  return run_before_exit(load_and_use) && is_used;
}

}  // namespace kcache::core
