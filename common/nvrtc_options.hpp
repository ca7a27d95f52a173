#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kcache::core {

// The options that kcache must understand. NVRTC judges all others.
enum class OptionKind {
  other,
  architecture,
  include_path,
  pre_include,
  // Puts paths and file times into the code.
  debug_information,
  // Gives an output that records the working directory.
  intermediate_output,
  // --pch, and --pch-dir with its folder as the value.
  automatic_pch,
  bundled_headers,
  // Writes a file, reports on this very run, or depends on the calling process.
  in_process_only,
};

// One option. It takes two elements of the list when its value stands apart, as in {"-I", "dir"}.
struct NvrtcOption {
  OptionKind kind = OptionKind::other;
  size_t first = 0;
  size_t count = 1;
  // A view into the list.
  std::string_view value;
};

// Reads the list as NVRTC does.
std::vector<NvrtcOption> scan_options(const std::vector<std::string>& options);

bool has_option(const std::vector<NvrtcOption>& scanned, OptionKind kind);

}  // namespace kcache::core
