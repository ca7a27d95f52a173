#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// Says where the parts of a toolkit are.
struct ToolkitFolders {
  // This is the path of NVRTC, and `libraries` is its folder.
  std::string nvrtc;
  std::string libraries;
  // This lists only folders that exist.
  std::vector<std::string> includes;
  // This is true if a request would name no toolkit, so that a daemon may use another than this one.
  bool is_left_to_daemon = false;
};

// Describes the toolkit that compiling in-process would use. `place` is as in OwnToolkit::find(). Any thread
// may call it.
Result<ToolkitFolders> toolkit_folders(const std::string& place);

// Returns the installation's folder of the headers from client/library/standard_headers.
const Result<std::string>& standard_headers_folder();

}  // namespace kcache::core
