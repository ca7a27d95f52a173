#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// NVRTC's spelling of an architecture: "90", "9.0" and "SM90" all give "sm_90". Suffixes and
// "compute_" are kept. Nothing if the text does not have the form of one.
std::optional<std::string> canonical_arch(std::string_view text);

// The 90 of "sm_90a". Zero if the text is not an architecture.
int arch_number(std::string_view text);

// What one NVRTC or nvJitLink says about itself. nvJitLink lists no architectures.
struct CompilerInfo {
  int major = 0;
  int minor = 0;
  std::vector<int> architectures;
  bool has_pch = false;

  std::string version() const;

  // The error lists the valid ones.
  Result<> check_arch(std::string_view arch) const;
  // If a GPU of this architecture is too new to be known: the virtual one whose PTX it can run.
  std::optional<std::string> ptx_arch_for(std::string_view arch) const;
  // For the log of a compile that was changed in that way.
  std::string ptx_note(std::string_view arch) const;
};

template <typename Archive>
void fields(Archive& archive, CompilerInfo& info) {
  archive(info.major, info.minor, info.architectures, info.has_pch);
}

// "13.0" from "13.0" or "13", and "none" from "none" or nothing.
Result<std::string> canonical_driver(std::string_view text);

// 13000 for "13.0", as the driver gives it. Zero for text that is no version.
int version_number(std::string_view text);

}  // namespace kcache::core
