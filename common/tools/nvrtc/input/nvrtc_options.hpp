#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/tools/tool.hpp"

namespace kcache::core {

// These are the kinds of option that kcache must understand. NVRTC judges all others.
enum class OptionKind {
  other,
  architecture,
  include_path,
  pre_include,
  // Such an option puts paths and file times into the code.
  debug_information,
  // Such an option gives an output that records the working directory.
  intermediate_output,
  // Such an option gives Tile IR, which always has the paths of its sources.
  tile_output,
  // This is --pch, or --pch-dir with its folder as the value.
  automatic_pch,
  bundled_headers,
  // Such an option writes a file, reports on the run itself, or depends on the calling process.
  in_process_only,
};

// Describes one option. It takes two elements of the list when its value is separate, as in {"-I", "dir"}.
struct NvrtcOption {
  OptionKind kind = OptionKind::other;
  size_t first = 0;
  size_t count = 1;
  // This is a view into the list.
  std::string_view value;
};

// Reads the list as NVRTC does.
std::vector<NvrtcOption> scan_options(const std::vector<std::string>& options);

bool has_option(const std::vector<NvrtcOption>& scanned, OptionKind kind);

std::vector<ArchOption> find_arch_options(const std::vector<std::string>& options);

}  // namespace kcache::core
