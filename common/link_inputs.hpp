#pragma once

#include <string>
#include <string_view>

#include "common/request.hpp"

namespace kcache::core {

// Going by the first bytes. `any` if they are not those of a cubin, LTO-IR or a fatbin.
InputType binary_type_of(std::string_view bytes);

// Refuses a cubin or a fatbin that is cut short, on which nvJitLink would crash.
Result<> check_whole(const LinkInput& input);

// The NVRTC that made this LTO-IR, as in "NVRTC 12.9". Empty for other bytes.
std::string maker_of_ltoir(std::string_view bytes);

}  // namespace kcache::core
