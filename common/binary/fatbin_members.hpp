#pragma once

#include <string_view>
#include <vector>

namespace kcache::core {

// Describes one cubin, PTX text or other image in a fatbin.
struct FatbinMember {
  // This is a view into the fatbin, and includes any padding.
  std::string_view bytes;
  bool is_compressed = false;
  // This is set by -G, and not by -lineinfo.
  bool has_debug_information = false;
};

// Returns the members of the fatbins that follow each other at the start of the bytes. It is safe on any
// bytes.
std::vector<FatbinMember> fatbin_members(std::string_view bytes);

}  // namespace kcache::core
