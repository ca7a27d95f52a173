#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// NVRTC's spelling of an architecture: "90", "9.0" and "SM90" all give "sm_90". Suffixes and
// "compute_" are kept. Nothing if the text does not have the form of one.
std::optional<std::string> canonical_arch(std::string_view text);

// What one NVRTC says about itself.
struct CompilerInfo {
  int major = 0;
  int minor = 0;
  std::vector<int> architectures;

  std::string version() const;

  // The error lists the valid ones.
  Result<> check_arch(std::string_view arch) const;
};

template <typename Archive>
void fields(Archive& archive, CompilerInfo& info) {
  archive(info.major, info.minor, info.architectures);
}

// "13.0" from "13.0" or "13", and "none" from "none" or nothing.
Result<std::string> canonical_driver(std::string_view text);

}  // namespace kcache::core
