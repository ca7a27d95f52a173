#include "client/toolkit/own_toolkit.hpp"

#include <algorithm>

#include "client/toolkit/loaded_toolkit.hpp"
#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"

namespace kcache::core {
namespace {

Result<std::vector<ToolkitFile>> observe(std::vector<ToolkitFile> files) {
  FileObserver observer;
  for (ToolkitFile& file : files) {
    file.seen = observer.observe(file.readable_path(), false);
    if (!is_regular(file.seen.kind)) return Error::unsupported("cannot read " + file.readable_path());
  }
  return files;
}

}  // namespace

Result<OwnToolkit> OwnToolkit::find(const Tool& tool, const std::string& place) {
  OwnToolkit own;
  own.tool_ = &tool;
  if (place.empty()) own.cuda_home_ = environment_value("CUDA_HOME");
  if (const auto loaded = LoadedToolkit::find(tool, place)) {
    const auto files = loaded->files();
    if (files) {
      own.files_ = observe(*files);
    } else {
      own.files_ = files.error();
    }
    own.libraries_ = {loaded->name};
    own.address_ = loaded->address;
    return own;
  }
  const std::string directory = own.cuda_home_.value_or(place);
  if (directory.empty()) return own;
  const auto files = find_toolkit(directory, tool);
  if (!files) {
    // A place that the caller named must hold a toolkit. $CUDA_HOME need not, as the daemon can choose.
    if (place.empty()) return own;
    return files.error();
  }
  std::vector<ToolkitFile> named;
  for (const std::string& path : files->libraries) named.push_back({path, {}});
  own.files_ = observe(std::move(named));
  own.libraries_ = files->libraries;
  return own;
}

Result<std::vector<std::string>> OwnToolkit::libraries() const {
  if (!libraries_.empty()) return libraries_;
  const auto files = find_any_toolkit(*tool_);
  if (!files) return files.error();
  return files->libraries;
}

bool OwnToolkit::is_settled() const {
  if (address_ != 0) return true;
  if (!files_) return false;
  return std::all_of(files_->begin(), files_->end(),
                     [](const ToolkitFile& file) { return file.seen.kind == FileKind::regular; });
}

bool OwnToolkit::is_current() const {
  if (cuda_home_) {
    const auto loaded = LoadedToolkit::find(*tool_);
    const uintptr_t loaded_address = loaded ? loaded->address : 0;
    if (loaded_address != address_) return false;
    if (!loaded && environment_value("CUDA_HOME") != *cuda_home_) return false;
  }
  if (address_ != 0) return true;
  if (!is_settled()) return false;
  return std::all_of(files_->begin(), files_->end(),
                     [](const ToolkitFile& file) { return signature_of(file.path) == file.seen.signature; });
}

}  // namespace kcache::core
