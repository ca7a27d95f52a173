#pragma once

#include <string>
#include <string_view>

namespace kcache::core {

// Returns the bytes with which PTX initialises its variables. Zeros are left out, so that a string reads the
// same in letters of any width.
std::string data_in_ptx(std::string_view ptx);

}  // namespace kcache::core
