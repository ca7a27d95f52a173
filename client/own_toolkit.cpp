#include "client/own_toolkit.hpp"

#include <algorithm>

#include "client/fork_safety.hpp"
#include "client/loaded_toolkit.hpp"
#include "common/file_observer.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

Result<std::vector<ToolkitFile>> observe(const ToolkitFiles& toolkit) {
  FileObserver observer;
  std::vector<ToolkitFile> files;
  for (const std::string& path : toolkit.libraries) {
    files.push_back({path, observer.observe(path, false)});
    if (!is_regular(files.back().seen.kind)) return Error{ErrorCode::unsupported, "cannot read " + path};
  }
  return files;
}

}  // namespace

Result<OwnToolkit> OwnToolkit::find(Tool tool, const std::string& place) {
  OwnToolkit own;
  own.tool_ = tool;
  {
    const ForkBarrier barrier;
    if (const auto loaded = LoadedToolkit::find(tool, place)) {
      const auto files = loaded->files();
      own.files_ = files ? observe(*files) : files.error();
      own.libraries_ = {loaded->name};
      own.is_loaded_ = true;
      return own;
    }
  }
  const std::string directory = place.empty() ? environment_value("CUDA_HOME") : place;
  if (directory.empty()) return own;
  const auto files = find_toolkit(directory, tool);
  if (!files) return place.empty() ? Result<OwnToolkit>(own) : files.error();
  own.files_ = observe(*files);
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
  return is_loaded_ || (files_ && std::all_of(files_->begin(), files_->end(), [](const ToolkitFile& file) {
                          return file.seen.kind == FileKind::regular;
                        }));
}

bool OwnToolkit::is_current() const {
  return is_loaded_ ||
         (is_settled() && std::all_of(files_->begin(), files_->end(), [](const ToolkitFile& file) {
            return signature_of(file.path) == file.seen.signature;
          }));
}

}  // namespace kcache::core
