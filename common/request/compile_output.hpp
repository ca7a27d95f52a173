#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/request/request.hpp"

namespace kcache::core {

// Every tool gives this status for success.
inline constexpr int status_success = 0;

// Holds everything that one compile or link produces. An output that it did not make is empty.
struct CompileOutput {
  const std::string& code(Output output) const;

  // Returns the output that is closest to executable code. A caller who names no output gets this one.
  Output most_finished() const;

  uint64_t size() const;

  int status = status_success;
  std::string log;
  std::vector<std::string> lowered_names;
  std::string cubin;
  std::string ptx;
  std::string ltoir;
  std::string optixir;
  // Result in cache.proto describes the remaining fields. The next two are for links only.
  std::string info_log = {};
  uint32_t failed_step = 0;
  std::string toolkit_version = {};
  uint64_t compile_ms = 0;
  std::string tileir = {};
  // A supplied result has these, as an encoded FileSet, in place of any code.
  std::string files = {};
};

// Encodes an output as tagged fields, for the store, bundles, the cluster and a worker's answer. A later
// release can add a field under a new tag, and readers skip tags that they do not know.
std::string encode_output(const CompileOutput& output);

// Also reads the earlier form, which has its fields by position. It is safe on any bytes.
std::optional<CompileOutput> decode_output(std::string_view bytes);
bool is_tagged_output(std::string_view bytes);

}  // namespace kcache::core
