#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/digest.hpp"

namespace kcache::core {

// The numbers are those of FileKind in cache.proto, which says what each means. They enter keys.
enum class FileKind : uint8_t {
  unknown = 0,
  absent = 1,
  unreadable = 2,
  not_a_directory = 3,
  link_loop = 4,
  name_too_long = 5,
  directory = 6,
  special = 7,
  too_large = 8,
  regular = 9,
  hashed = 10,
  unsettled = 11,
};

inline bool is_regular(FileKind kind) {
  return kind >= FileKind::regular;
}

inline bool has_digest(FileKind kind) {
  return kind >= FileKind::hashed;
}

// These two convert between an errno and the kind that stands for that failure. They return `unknown` and
// zero where there is no counterpart.
FileKind kind_of_errno(int error_number);
int errno_of_kind(FileKind kind);

// Identifies one version of a file without reading it. The members are in the order of the protocol.
struct FileSignature {
  uint64_t mount = 0;
  uint64_t device = 0;
  uint64_t inode = 0;
  uint64_t size = 0;
  uint64_t mtime_ns = 0;
  uint64_t ctime_ns = 0;

  bool operator==(const FileSignature&) const = default;
  int64_t mtime_seconds() const { return static_cast<int64_t>(mtime_ns) / 1'000'000'000; }
};

// Holds what a client found at a path.
struct Observation {
  FileKind kind = FileKind::unknown;
  FileSignature signature;
  Digest digest;
};

// Holds a client's answer when the compiler wants a file.
struct FileAnswer {
  FileKind kind = FileKind::unknown;
  FileSignature signature;
  std::string content;
  size_t absent_prefix = 0;
  std::string error;
  // The daemon sets this if it has already hashed the content. It is never taken from a client.
  std::optional<Digest> digest = std::nullopt;
};

// At most this many absent directories are remembered, because each further path is compared with all of
// them.
inline constexpr size_t max_absent_directories = 64;

// Holds paths in order, in one string with a NUL after each. That is the form in which they are stored and
// sent.
class PathList {
 public:
  // Walks a list, which must stay unchanged meanwhile.
  class Iterator {
   public:
    Iterator(const char* at, const char* end) : path_(at, at == end ? 0 : std::strlen(at)), end_(end) {}
    // The view is followed by a NUL.
    std::string_view operator*() const { return path_; }
    void operator++() { *this = Iterator(path_.data() + path_.size() + 1, end_); }
    bool operator!=(const Iterator& other) const { return path_.data() != other.path_.data(); }

   private:
    std::string_view path_;
    const char* end_;
  };

  PathList() = default;
  explicit PathList(std::string packed) : packed_(std::move(packed)) {
    if (!packed_.empty() && packed_.back() != '\0') packed_ += '\0';
  }

  // Adds the one path that the two parts make together.
  void add(std::string_view front, std::string_view back = {}) {
    packed_.append(front).append(back);
    packed_ += '\0';
  }

  bool empty() const { return packed_.empty(); }
  const std::string& packed() const { return packed_; }
  std::string release() && { return std::move(packed_); }
  Iterator begin() const { return {packed_.data(), packed_.data() + packed_.size()}; }
  Iterator end() const { return {packed_.data() + packed_.size(), packed_.data() + packed_.size()}; }

 private:
  std::string packed_;
};

}  // namespace kcache::core
