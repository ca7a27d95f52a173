#pragma once

#include <string>

#include "client/linking.hpp"
#include "common/result.hpp"

namespace kcache::core {

// The file's bytes, or standard input's for "-", less a UTF-8 byte-order mark. Refuses UTF-16 and
// UTF-32 by name. Any other encoding is NVRTC's to judge.
Result<std::string> read_source(const std::string& path);

// An input of a link. A .cu file is a source, with these options for NVRTC.
Result<LinkPart> read_link_part(const std::string& path, const std::vector<std::string>& options);

}  // namespace kcache::core
