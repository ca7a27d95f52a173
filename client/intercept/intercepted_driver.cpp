// This file serves "cachectl run --ptx". It gives the driver a cubin in place of the PTX that a program
// loads.

#include <dlfcn.h>

#include <algorithm>
#include <set>

#include "client/gpu/driver.hpp"
#include "client/intercept/interception.hpp"
#include "client/process/fork_safety.hpp"
#include "client/process/process_context.hpp"
#include "client/process/program_output.hpp"
#include "common/base/text.hpp"
#include "common/binary/architecture.hpp"
#include "common/binary/elf_file.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/temporary_folder.hpp"

namespace kcache::core {
namespace {

// These are the values of cuda.h's CUjit_option that ptxas can match.
enum class JitOption {
  max_registers = 0,
  wall_time = 2,
  info_log = 3,
  info_log_size = 4,
  error_log = 5,
  error_log_size = 6,
  optimization_level = 7,
  target_from_context = 8,
  debug_information = 11,
  verbose_log = 12,
  line_information = 13,
};

// Holds the JIT options of one call. They point into the program's own arrays.
struct JitOptions {
  std::span<const JitOption> options;
  std::span<uintptr_t> values;
};

// Cubins, fatbins and their wrappers have a byte that is not text among their first two.
std::optional<std::string_view> ptx_in(const char* image) {
  const auto is_text = [](char byte) {
    return (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r');
  };
  if (image == nullptr || !is_text(image[0]) || !is_text(image[1])) return std::nullopt;
  return image;
}

Result<JitOptions> jit_options_of(const Call& call) {
  if (call.function == "ModuleLoadData") return JitOptions{};
  const bool is_library = call.function == "LibraryLoadData";
  // One of a library's options promises that the image stays in memory.
  if (is_library && call.argument<unsigned>(7) != 0)
    return Error::unsupported("the PTX is loaded with library options");
  const auto count = call.argument<unsigned>(is_library ? 4 : 2);
  const auto* options = call.argument<const JitOption*>(is_library ? 2 : 3);
  auto* values = call.argument<uintptr_t*>(is_library ? 3 : 4);
  if (count > 0 && (options == nullptr || values == nullptr))
    return Error::unsupported("the JIT options are null");
  return JitOptions{{options, count}, {values, count}};
}

// Returns the flag of ptxas that has the option's effect, or an empty text if none is needed.
Result<std::string> flag_for(JitOption option, unsigned value) {
  constexpr unsigned default_level = 4;
  switch (option) {
    case JitOption::max_registers: return value == 0 ? "" : "--maxrregcount=" + std::to_string(value);
    case JitOption::optimization_level:
      return value == default_level ? "" : "--opt-level=" + std::to_string(value);
    case JitOption::line_information: return std::string(value == 0 ? "" : "--generate-line-info");
    // A program that reads the log must get its warnings, so PTX that has any is left to the driver.
    case JitOption::info_log: return std::string("--warning-as-error");
    case JitOption::wall_time:
    case JitOption::info_log_size:
    case JitOption::error_log:
    case JitOption::error_log_size:
    case JitOption::target_from_context: return std::string();
    case JitOption::debug_information:
    case JitOption::verbose_log:
      if (value == 0) return std::string();
  }
  return Error::unsupported("ptxas has no exact equivalent of the JIT option " +
                            std::to_string(static_cast<int>(option)));
}

// A module is for the device of the current context, and a library is for all devices.
Result<std::string> arch_to_load(const Call& call, const Driver& driver) {
  if (call.function != "LibraryLoadData") {
    int device = 0;
    if (driver.context_get_device(&device) != Driver::success)
      return Error::unsupported("the PTX is loaded without a context");
    return driver.arch_of(device);
  }
  int count = 0;
  if (driver.device_get_count(&count) != Driver::success)
    return Error::unsupported("the driver has not been initialised");
  std::set<std::string> archs;
  for (int device = 0; device < count; ++device) {
    auto arch = driver.arch_of(device);
    if (!arch) return arch;
    archs.insert(std::move(*arch));
  }
  if (archs.size() != 1)
    return Error::unsupported("the PTX is loaded as a library for GPUs of several architectures");
  return *archs.begin();
}

// Returns the text that follows `start`, up to one of the characters in `ends`.
std::string_view text_after(std::string_view text, std::string_view start, std::string_view ends) {
  const size_t found = text.find(start);
  if (found == std::string_view::npos) return {};
  text.remove_prefix(found + start.size());
  return text.substr(0, text.find_first_of(ends));
}

Result<std::string> search_for_ptxas(const std::string& driver) {
  std::vector<std::string> candidates;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const std::string top = environment_value(variable); !top.empty())
      candidates.push_back(top + "/bin/ptxas");
  }
  if (auto on_path = find_on_path("ptxas")) candidates.push_back(std::move(*on_path));
  candidates.emplace_back("/usr/local/cuda/bin/ptxas");
  for (const std::string& ptxas : candidates) {
    const auto said = output_of({ptxas, "--version"});
    const int release = said ? version_number(text_after(*said, "release ", ",")) : 0;
    if (release != 0 && release <= version_number(driver)) return ptxas;
  }
  return Error::unsupported("there is no ptxas of CUDA " + driver + " or earlier in CUDA_HOME or on PATH");
}

// Compiles PTX to a cubin for a GPU of this architecture, such as "sm_90". It runs a ptxas that is no newer
// than the driver, so it accepts no PTX that the driver would refuse. That process loads the preload library,
// and so is cached and counted like any other ptxas.
//
// An error is a reason to leave the PTX to the driver. An empty cubin means the same, after a failure of
// ptxas that has been counted already.
Result<std::string> assemble(std::string_view ptx, std::string arch, const std::vector<std::string>& flags,
                             const std::string& driver) {
  const auto& ptxas = once([&] { return search_for_ptxas(driver); });
  if (!ptxas) return ptxas.error();
  // PTX for "sm_90a" or "sm_100f" compiles only for an architecture with the same letter.
  const std::string_view target = text_after(ptx, ".target sm_", " ,\t\r\n");
  if (target.ends_with('a') || target.ends_with('f')) arch += target.back();

  const auto folder = TemporaryFolder::make();
  if (!folder) return folder.error();
  const std::string source = folder->path() + "/module.ptx";
  const std::string cubin = folder->path() + "/module.cubin";
  if (const auto written = write_file(source, ptx); !written) return written.error();
  std::vector<std::string> command{*ptxas, "--gpu-name", arch, source, "-o", cubin};
  command.insert(command.end(), flags.begin(), flags.end());
  if (!output_of(command)) return std::string();
  auto code = read_file(cubin);
  // The driver is given no size, and would read past the end.
  if (code && is_cut_elf(*code))
    return Error{ErrorCode::io, "ptxas has not written all of its cubin. A disk may be full"};
  return code;
}

// The result is that of assemble().
Result<std::string> cubin_for(const Call& call, std::string_view ptx, const JitOptions& jit) {
  if (auto disabled = disabled_bypass()) return std::move(*disabled);
  for (const char* name :
       {"CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT", "CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT"}) {
    if (is_switched_on(name))
      return Error::unsupported(std::string(name) + " is set, which the driver reads");
  }
  std::vector<std::string> flags;
  for (size_t index = 0; index < jit.options.size(); ++index) {
    auto flag = flag_for(jit.options[index], static_cast<unsigned>(jit.values[index]));
    if (!flag) return flag;
    if (!flag->empty()) flags.push_back(std::move(*flag));
  }
  const Driver* driver = Driver::get();
  if (driver == nullptr) return Error::unsupported("kcache cannot open the driver as libcuda.so.1");
  auto arch = arch_to_load(call, *driver);
  if (!arch) return arch;
  return assemble(ptx, *arch, flags, driver->version);
}

// Returns false if the driver is still to get the PTX.
Result<bool> load_as_cubin(const Call& call, std::string_view ptx) {
  const auto jit = jit_options_of(call);
  if (!jit) return jit.error();
  const auto cubin = cubin_for(call, ptx, *jit);
  if (!cubin) return cubin.error();
  if (cubin->empty()) return false;
  Call changed = call;
  changed.arguments[1] = reinterpret_cast<uintptr_t>(cubin->c_str());
  // The driver replaces the size of each log with the number of bytes that it has written there.
  const std::vector<uintptr_t> given(jit->values.begin(), jit->values.end());
  if (changed.pass_on_for_status() == Driver::success) return true;
  if (!std::ranges::equal(given, jit->values)) std::ranges::copy(given, jit->values.begin());
  return Error::unsupported("the driver has refused the cubin that ptxas made");
}

intptr_t find_driver_function(const Call& call) {
  // A later major release may give the same names to functions that have other parameters.
  constexpr int first_unknown_version = 14000;
  const int status = call.pass_on_for_status();
  if (status != Driver::success || call.argument<int>(2) >= first_unknown_version) return status;
  void*& function = *call.argument<void**>(1);
  const auto replace =
      reinterpret_cast<void* (*)(const char*, void*)>(dlsym(RTLD_DEFAULT, "kcache_preload_driver_function"));
  if (function != nullptr && replace != nullptr) function = replace(call.argument<const char*>(0), function);
  return status;
}

}  // namespace

intptr_t intercept_driver(const Call& call) {
  if (call.function == "GetProcAddress") return find_driver_function(call);
  if (const auto ptx = ptx_in(call.argument<const char*>(1))) {
    const Result<bool> loaded = load_as_cubin(call, *ptx);
    if (!loaded) note_ptx_bypass(loaded.error());
    if (loaded && *loaded) return Driver::success;
  }
  return call.pass_on();
}

}  // namespace kcache::core
