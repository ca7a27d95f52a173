#include "client/intercept/assembling.hpp"

#include <optional>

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

}  // namespace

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

}  // namespace kcache::core
