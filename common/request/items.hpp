#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/units.hpp"
#include "common/files/probe.hpp"

// These types mirror the messages of cache.proto that both the client and the daemon use, without depending
// on a protobuf library. That file describes their fields.
namespace kcache::core {

inline constexpr size_t max_chunk_bytes = mebibyte;
// Large things are sent to the daemon in parts of this size. Other users' hits wait while it takes in one
// part.
inline constexpr size_t sent_part_bytes = 32 * kibibyte;

enum class Served { local = 0, hit = 1, compiled = 2, joined = 3, missed = 4, stored = 5 };

inline const char* name_of(Served served) {
  constexpr const char* names[] = {"local", "hit", "compiled", "joined", "missed", "stored"};
  return names[static_cast<size_t>(served)];
}

enum class Stage { looking_up = 0, queued = 1, compiling = 2, joined = 3 };

struct ResendQuestion {
  bool contents = false;
  bool toolkit_digests = false;
};

struct ProbesQuestion {
  PathList paths;
  bool want_digests = false;
  uint64_t max_file_bytes = 0;
};

struct FetchQuestion {
  std::string path;
  uint64_t max_file_bytes = 0;
  PathList guesses;
};

// The guessed files of one answer have at most this much content together.
inline constexpr uint64_t max_guessed_bytes = mebibyte;

struct ToolkitQuestion {
  uint32_t file = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
};

struct Span {
  std::string name;
  std::string detail;
  uint64_t start_us = 0;
  uint64_t duration_us = 0;
};

struct FileAnswers {
  std::optional<FileAnswer> wanted;
  std::vector<FileAnswer> guessed;
};

}  // namespace kcache::core
