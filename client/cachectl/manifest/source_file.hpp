#pragma once

#include <string>

#include "common/base/result.hpp"
#include "common/tools/nvjitlink/linking.hpp"

namespace kcache::core {

// Returns the bytes of the file, or of standard input for "-", without a UTF-8 byte-order mark. It refuses
// UTF-16 and UTF-32 by their NUL bytes, and leaves any other encoding for NVRTC to judge.
Result<std::string> read_source(const std::string& path);

// Reads one input of a link. A .cu file becomes a request to compile it with these NVRTC options.
Result<LinkPart> read_link_part(const std::string& path, const std::vector<std::string>& options);

}  // namespace kcache::core
