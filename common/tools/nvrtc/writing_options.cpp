#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/base/text.hpp"
#include "common/tools/nvrtc/input/nvrtc_options.hpp"
#include "common/tools/nvrtc/nvrtc.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

// CUDA 12 uses the working directory, and later releases a temporary one.
std::string default_pch_folder(const Request& request) {
  if (!request.toolkit.empty() && contains(file_name(request.toolkit.back().path), ".so.12")) return ".";
  const std::string temporary = environment_value("TMPDIR");
  return temporary.empty() ? "/tmp" : temporary;
}

// The daemon drops --pch and cannot see its folder. So the client checks whether NVRTC would have failed to
// write there.
Result<> check_pch_folders(const Request& request) {
  bool is_wanted = false;
  std::vector<std::string> folders;
  for (const NvrtcOption& option : scan_options(request.options)) {
    if (option.kind != OptionKind::automatic_pch) continue;
    is_wanted = true;
    if (!option.value.empty()) folders.emplace_back(option.value);
  }
  if (is_wanted && folders.empty()) folders.push_back(default_pch_folder(request));
  for (const std::string& folder : folders) {
    if (access((folder + "/.").c_str(), W_OK) == 0) continue;
    return system_failure("NVRTC cannot keep precompiled headers in " + in_quotes(folder), errno,
                          ErrorCode::unsupported);
  }
  return {};
}

// --use-bundled-headers makes NVRTC write headers to a folder and then search it. This function writes them
// in the client, and replaces the option with include paths.
Result<> replace_bundled_headers(Request& request, const WithCompiler& with_compiler) {
  std::vector<NvrtcOption> options = scan_options(request.options);
  std::erase_if(options,
                [](const NvrtcOption& option) { return option.kind != OptionKind::bundled_headers; });
  // The daemon declines a request that has it twice.
  if (options.size() != 1) return {};
  const std::string folder(options.front().value);
  const auto install = [&](const Compiler& compiler) {
    return static_cast<const Nvrtc&>(compiler).install_bundled_headers(folder);
  };
  const bool is_installed = with_compiler(install);
  if (!is_installed)
    return Error::unsupported("NVRTC cannot install bundled headers in " + in_quotes(folder));

  request.options_as_given = request.options;
  const auto place = request.options.begin() + static_cast<ptrdiff_t>(options.front().first);
  *place = "--include-path=" + folder;
  request.options.insert(place + 1, "--include-path=" + folder + "/cccl");
  return {};
}

}  // namespace

Result<> prepare_writing_options(Request& request, const WithCompiler& with_compiler) {
  // This spares nearly all requests the scanning of their options.
  const auto may_write = [](const std::string& option) {
    return contains(option, "-pch") || contains(option, "-bundled-");
  };
  if (std::ranges::none_of(request.options, may_write)) return {};
  if (auto usable = check_pch_folders(request); !usable) return usable;
  return replace_bundled_headers(request, with_compiler);
}

}  // namespace kcache::core
