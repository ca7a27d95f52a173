#pragma once

#include <string>

#include "common/result.hpp"

namespace kcache::core {

// The file's bytes, or standard input's for "-", less a UTF-8 byte-order mark. Refuses UTF-16 and
// UTF-32 by name. Any other encoding is NVRTC's to judge.
Result<std::string> read_source(const std::string& path);

}  // namespace kcache::core
