#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// Returns NVRTC's spelling of an architecture: "90", "9.0" and "SM90" all give "sm_90". Suffixes and
// "compute_" are kept. Returns nothing if the text does not have the form of an architecture.
std::optional<std::string> canonical_arch(std::string_view text);

// Returns the number of an architecture, such as 90 for "sm_90a". Returns zero if the text is not one.
int arch_number(std::string_view text);

// Holds what one NVRTC or nvJitLink library reports about itself. nvJitLink lists no architectures.
struct CompilerInfo {
  int major = 0;
  int minor = 0;
  std::vector<int> architectures;
  bool has_pch = false;

  std::string version() const;

  // Refuses an architecture that the compiler does not know. The error lists the valid ones.
  Result<> check_arch(std::string_view arch) const;
  // If the compiler does not know this GPU's architecture, returns the newest older virtual architecture,
  // whose PTX the GPU can run. Returns nothing if it is known, or if there is no older one.
  std::optional<std::string> ptx_arch_for(std::string_view arch) const;
  // Returns the note for the log of a compile whose architecture ptx_arch_for() has replaced.
  std::string ptx_note(std::string_view arch) const;

  void fields(auto& archive) { archive(major, minor, architectures, has_pch); }
};

// An entry for this driver serves requests for every driver.
inline constexpr std::string_view any_driver = "any";

// Returns "13.0" for "13.0" or "13", and "none" for "none" or an empty text.
Result<std::string> canonical_driver(std::string_view text);

// Returns a version as the driver reports it, such as 13000 for "13.0". Returns zero for text that is no
// version.
int version_number(std::string_view text);

}  // namespace kcache::core
