#include "client/programs/toolkit_folders.hpp"

#include <filesystem>
#include <map>

#include "client/process/fork_safety.hpp"
#include "client/toolkit/own_toolkit.hpp"
#include "common/os/install_layout.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> include_folders_of(const fs::path& libraries) {
  std::vector<fs::path> candidates;
  const fs::path top = libraries.parent_path();
  if (top.filename() == "cuda_nvrtc") {
    // CUDA 12 installs each wheel in a folder of its own.
    for (const char* wheel : {"cuda_runtime", "cuda_cccl", "cuda_nvcc"})
      candidates.push_back(top.parent_path() / wheel / "include");
  } else {
    // Debian's own packages have their libraries one folder further down, as in /usr/lib/x86_64-linux-gnu.
    const fs::path include = (top.filename() == "lib" ? top.parent_path() : top) / "include";
    candidates = {include, include / "cccl"};
  }
  std::error_code error;
  std::erase_if(candidates, [&](const fs::path& folder) { return !fs::is_directory(folder, error); });
  return {candidates.begin(), candidates.end()};
}

struct KnownFolders {
  OwnToolkit toolkit;
  ToolkitFolders folders;
};

// Finding a toolkit takes longer than a hit, so this keeps the last answer for each place.
ProcessWide<std::map<std::string, std::shared_ptr<const KnownFolders>>> known_folders;

}  // namespace

const Result<std::string>& standard_headers_folder() {
  return once([] { return installed_with_library(Folder::lib, "kcache-headers"); });
}

Result<ToolkitFolders> toolkit_folders(const std::string& place) {
  std::shared_ptr<const KnownFolders> known;
  if (const auto table = known_folders.lock(); table->contains(place)) known = table->at(place);
  if (known && known->toolkit.is_current()) return known->folders;

  const auto toolkit = OwnToolkit::find(nvrtc_tool(), place);
  if (!toolkit) return toolkit.error();
  const auto libraries = toolkit->libraries();
  if (!libraries) return libraries.error();
  // A conda environment links to the library from lib/, and has the headers beside the library's real folder.
  std::error_code error;
  const fs::path nvrtc = fs::canonical(libraries->front(), error);
  if (error) return system_failure("cannot find " + libraries->front(), error.value(), ErrorCode::not_found);
  ToolkitFolders folders{nvrtc, nvrtc.parent_path(), include_folders_of(nvrtc.parent_path()),
                         toolkit->files() && toolkit->files()->empty()};
  // Package managers that link every file, such as Spack's views, have the headers beside the link instead.
  if (folders.includes.empty())
    folders.includes = include_folders_of(fs::path(libraries->front()).parent_path());

  known = std::make_shared<KnownFolders>(KnownFolders{*toolkit, folders});
  (*known_folders.lock())[place].swap(known);
  return folders;
}

}  // namespace kcache::core
