#include "common/nvjitlink.hpp"

namespace kcache::core {

Result<NvJitLink> NvJitLink::load(const std::vector<std::string>& libraries) {
  const auto library = SharedLibrary::open(libraries);
  if (!library) return Error{ErrorCode::io, "cannot load nvJitLink: " + library.error().message};
  if (library->find("nvJitLinkCreate") == nullptr && library->find("__nvJitLinkCreate_12_0") == nullptr) {
    return Error{ErrorCode::io, "cannot load nvJitLink: the library has none of its functions"};
  }
  return NvJitLink(*library);
}

// The first releases have only versioned names.
template <typename... Arguments>
int NvJitLink::invoke(const std::string& function, Arguments... arguments) const {
  const std::string plain = "nvJitLink" + function;
  return library_.call(nvjitlink_internal_error,
                       library_.find(plain) != nullptr ? plain : "__" + plain + "_12_0", arguments...);
}

std::string NvJitLink::output(void* link, const std::string& what) const {
  size_t size = 0;
  if (invoke("Get" + what + "Size", link, &size) != 0 || size == 0) return {};
  std::string bytes(size, '\0');
  return invoke("Get" + what, link, bytes.data()) == 0 ? bytes : "";
}

CompilerInfo NvJitLink::info() const {
  CompilerInfo info;
  if (invoke("Version", &info.major, &info.minor) == 0) return info;
  info.major = 12;
  while (library_.find("__nvJitLinkCreate_12_" + std::to_string(info.minor + 1)) != nullptr) ++info.minor;
  return info;
}

CompileOutput NvJitLink::link(const std::vector<std::string>& options,
                              const std::vector<LinkInput>& inputs) const {
  CompileOutput result;
  result.toolkit_version = info().version();
  void* link = nullptr;
  result.status = invoke("Create", &link, static_cast<uint32_t>(options.size()), c_strings(options).data());
  for (const LinkInput& input : inputs) {
    if (result.status != 0) break;
    ++result.failed_step;
    result.status = invoke("AddData", link, input.type, input.content.text.c_str(), input.content.text.size(),
                           input.c_name());
  }
  if (result.status == 0) {
    result.status = invoke("Complete", link);
    result.failed_step = result.status != 0 ? result.failed_step + 1 : 0;
  }
  if (link == nullptr) return result;
  result.log = without_final_nul(output(link, "ErrorLog"));
  result.info_log = without_final_nul(output(link, "InfoLog"));
  if (result.status == 0) {
    result.cubin = output(link, "LinkedCubin");
    if (result.cubin.empty()) result.ptx = without_final_nul(output(link, "LinkedPtx"));
  }
  invoke("Destroy", &link);
  return result;
}

}  // namespace kcache::core
