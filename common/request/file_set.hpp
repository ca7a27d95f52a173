#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/result.hpp"
#include "common/binary/cubin.hpp"
#include "common/request/compile_output.hpp"
#include "common/request/protobuf_fields.hpp"

// The files of a supplied result are sent and stored as one encoded FileSet of cache.proto. So the daemon's
// event loop passes them on in pieces, and never has to decode or copy them all at once.
namespace kcache::core {

// These are views into an encoded set.
struct NamedFile {
  std::string_view name;
  std::string_view content;
};

// Holds the names of a set's files. Written below one folder, they stay inside it and do not collide.
class FileNames {
 public:
  // Adds the name, or says why it cannot be one of these.
  Result<> claim(std::string_view name);

 private:
  // A NUL stands for each slash, so that a file sorts directly before all that a folder of its name holds.
  std::set<std::string> names_;
  size_t bytes_ = 0;
};

// Encodes a set file by file. The build that makes the files owns it, and one thread uses it at a time.
class FileSetWriter {
 public:
  Result<> add(std::string_view name, std::string_view content);
  std::string take() { return std::move(encoded_); }

 private:
  std::string encoded_;
  FileNames names_;
};

// Refuses what FileSetWriter would not have written. It is safe on any bytes.
Result<std::vector<NamedFile>> read_file_set(std::string_view encoded);

// Returns what encode_output() puts before the output's files, which come last. The string has room for that
// many more bytes.
std::string encode_output_before_files(const CompileOutput& output, size_t room = 0);

// Says which file is compiled code that is empty or cut short, as a full disk leaves it, if there is one.
Result<> check_code_is_whole(std::string_view encoded);

struct CubinInSet {
  CubinFigures figures;
  uint64_t size = 0;
};

// Describes the first file that is a cubin, if there is one.
std::optional<CubinInSet> first_cubin(const std::vector<NamedFile>& files);

}  // namespace kcache::core
