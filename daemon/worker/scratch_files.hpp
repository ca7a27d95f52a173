#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "daemon/worker/messages.hpp"

namespace kcache::core {

// The files that the worker's own options have the compiler use: the precompiled header, the heap
// that goes with it, and the table of times. They exist only for a compile that has those options.
class ScratchFiles {
 public:
  // For $TMPDIR, where NVRTC keeps that heap's file.
  static constexpr const char* temporary_folder = "/.kcache/tmp";
  // A precompiled header holds pointers into the heap, so every worker of a parent must have it at
  // one address. The parent sets that aside.
  static constexpr size_t heap_bytes = size_t{1} << 30;
  static void reserve_heap();
  // The heap's file is only ever mapped privately, so plain memory does as well. This number is never open.
  static constexpr int heap_descriptor = worker_pch + 1;

  explicit ScratchFiles(const WorkerInput& input) : input_(input) {}

  std::vector<std::string> options() const;
  std::string& times() { return times_; }
  bool is_times(int file) const;

  bool has(std::string_view path) const;
  // As the C library's, for a path that it has.
  int status(std::string_view path, struct stat& into) const;
  FILE* open(std::string_view path);
  FILE* open_heap();
  // Nothing for a stream or a mapping that is not its own.
  std::optional<int> descriptor_of(const FILE* stream) const;
  std::optional<void*> map(void* address, size_t size, int protection, int flags, int file) const;

 private:
  const WorkerInput& input_;
  std::string times_;
  FILE* pch_stream_ = nullptr;
  FILE* heap_stream_ = nullptr;
  FILE* times_stream_ = nullptr;
  off64_t pch_position_ = 0;
  bool pch_is_open_ = false;
};

}  // namespace kcache::core
