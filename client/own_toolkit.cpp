#include "client/own_toolkit.hpp"

#include <algorithm>

#include "client/loaded_toolkit.hpp"
#include "common/file_observer.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

Result<std::vector<ToolkitFile>> observe(std::vector<ToolkitFile> files) {
  FileObserver observer;
  for (ToolkitFile& file : files) {
    file.seen = observer.observe(file.readable_path(), false);
    if (!is_regular(file.seen.kind))
      return Error{ErrorCode::unsupported, "cannot read " + file.readable_path()};
  }
  return files;
}

}  // namespace

Result<OwnToolkit> OwnToolkit::find(Tool tool, const std::string& place) {
  OwnToolkit own;
  own.tool_ = tool;
  if (place.empty()) own.cuda_home_ = environment_value("CUDA_HOME");
  if (const auto loaded = LoadedToolkit::find(tool, place)) {
    const auto files = loaded->files();
    own.files_ = files ? observe(*files) : files.error();
    own.libraries_ = {loaded->name};
    own.address_ = loaded->address;
    return own;
  }
  const std::string directory = own.cuda_home_.value_or(place);
  if (directory.empty()) return own;
  const auto files = find_toolkit(directory, tool);
  if (!files) return place.empty() ? Result<OwnToolkit>(own) : files.error();
  std::vector<ToolkitFile> named;
  for (const std::string& path : files->libraries) named.push_back({path, {}});
  own.files_ = observe(std::move(named));
  own.libraries_ = files->libraries;
  return own;
}

Result<std::vector<std::string>> OwnToolkit::libraries() const {
  if (!libraries_.empty()) return libraries_;
  const auto files = find_any_toolkit(tool_);
  if (!files) return files.error();
  return files->libraries;
}

bool OwnToolkit::is_settled() const {
  return address_ != 0 || (files_ && std::all_of(files_->begin(), files_->end(), [](const ToolkitFile& file) {
                             return file.seen.kind == FileKind::regular;
                           }));
}

bool OwnToolkit::is_current() const {
  if (cuda_home_) {
    const auto loaded = LoadedToolkit::find(tool_);
    if ((loaded ? loaded->address : 0) != address_) return false;
    if (!loaded && environment_value("CUDA_HOME") != *cuda_home_) return false;
  }
  return address_ != 0 ||
         (is_settled() && std::all_of(files_->begin(), files_->end(), [](const ToolkitFile& file) {
            return signature_of(file.path) == file.seen.signature;
          }));
}

}  // namespace kcache::core
