#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/request.hpp"

namespace kcache::core {

// The values of nvrtcResult that kcache tells apart.
inline constexpr int nvrtc_success = 0;
inline constexpr int nvrtc_out_of_memory = 1;
inline constexpr int nvrtc_invalid_input = 3;
inline constexpr int nvrtc_invalid_option = 5;
inline constexpr int nvrtc_compilation_error = 6;
inline constexpr int nvrtc_no_pch_create_attempted = 13;

// Everything that one compile or link gives. An output that it did not make is empty.
struct CompileOutput {
  const std::string& code(Output output) const;

  // The output that is nearest to running: what a caller gets who names none.
  Output most_finished() const;

  uint64_t size() const;

  int status = nvrtc_success;
  std::string log;
  std::vector<std::string> lowered_names;
  std::string cubin;
  std::string ptx;
  std::string ltoir;
  std::string optixir;
  // For links: see Result in cache.proto.
  std::string info_log = {};
  uint32_t failed_step = 0;
  std::string toolkit_version = {};
  uint64_t compile_ms = 0;
  std::string tileir = {};
};

// Part of the store's format. It must be the last thing in any record that holds it.
template <typename Archive>
void fields(Archive& archive, CompileOutput& output) {
  archive(output.status, output.log, output.lowered_names, output.cubin, output.ptx, output.ltoir,
          output.optixir, output.info_log, output.failed_step, output.toolkit_version, output.compile_ms);
  archive.optional_last(output.tileir);
}

}  // namespace kcache::core
