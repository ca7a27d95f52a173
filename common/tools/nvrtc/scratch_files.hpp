#pragma once

#include <sys/stat.h>

#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "common/tools/compiler.hpp"

namespace kcache::core {

// Serves the files that kcache's own options make NVRTC use in a worker: the precompiled header, the heap
// that goes with it, and the table of times. They exist only for a compile that has those options. The
// worker's NvrtcTask owns it, and the hooks of the C library call it on the compiler's thread.
class ScratchFiles final : public PrivateFiles {
 public:
  // This is the worker's $TMPDIR, where NVRTC keeps the heap's file.
  static constexpr const char* temporary_folder = "/.kcache/tmp";
  // A precompiled header holds pointers into the heap, so every worker of a parent must have the heap at the
  // same address. The parent reserves that address with reserve_heap().
  static constexpr size_t heap_bytes = size_t{1} << 30;
  static void reserve_heap();
  // The heap's file is only ever mapped privately, so plain memory can replace it. This descriptor is never
  // really open.
  static constexpr int heap_descriptor = worker_pch + 1;

  explicit ScratchFiles(const WorkerInput& input) : input_(input) {}

  std::vector<std::string> options() const;
  const std::string& times() const { return times_; }

  bool has(std::string_view path) const override;
  int status(std::string_view path, struct stat& into) const override;
  FILE* open(std::string_view path) override;
  // From CUDA 13.1 on, NVRTC opens the heap's file with mkstemp() and fdopen().
  int make_temporary() override { return heap_descriptor; }
  std::optional<FILE*> open_descriptor(int file) override;
  std::optional<int> descriptor_of(const FILE* stream) const override;
  std::optional<void*> map(void* address, size_t size, int protection, int flags, int file) const override;
  std::optional<ssize_t> write(int file, std::string_view bytes) override;
  std::optional<off64_t> seek(int file) const override;

 private:
  bool is_times(int file) const;
  FILE* open_heap();
  FILE* open_times();
  FILE* open_pch();

  const WorkerInput& input_;
  std::string times_;
  FILE* pch_stream_ = nullptr;
  FILE* heap_stream_ = nullptr;
  FILE* times_stream_ = nullptr;
  off64_t pch_position_ = 0;
  bool pch_is_open_ = false;
};

}  // namespace kcache::core
