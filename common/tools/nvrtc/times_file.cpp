#include "common/tools/nvrtc/times_file.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view times_path = "/.kcache/times.csv";
// This descriptor is never really open. NVRTC writes the table with a C++ stream, which bypasses its FILE and
// uses the descriptor.
constexpr int times_descriptor = snapshot_socket + 1;

// Removes the last of a line's comma-separated cells, and returns it.
std::string take_last_cell(std::string_view& line) {
  const size_t comma = line.rfind(',');
  const std::string_view cell = line.substr(comma + 1);
  line = comma == std::string_view::npos ? "" : line.substr(0, comma);
  return std::string(trimmed(cell));
}

}  // namespace

std::string TimesFile::option() {
  return std::string("--time=").append(times_path);
}

// Each line of the table is "file, phase, number, ms", and the file's name may have commas.
std::vector<Phase> TimesFile::phases() const {
  constexpr long max_milliseconds = 1L << 30;
  constexpr size_t max_name_bytes = 256;
  std::vector<Phase> phases;
  std::string_view table = table_;
  while (!table.empty() && phases.size() < max_phases) {
    std::string_view line = table.substr(0, table.find('\n'));
    table.remove_prefix(std::min(line.size() + 1, table.size()));
    const std::string unit = take_last_cell(line);
    if (unit != "ms") continue;
    const std::string number = take_last_cell(line);
    const std::string name = take_last_cell(line);
    const long milliseconds = std::clamp(std::atol(number.c_str()), 0L, max_milliseconds);
    phases.push_back({name.substr(0, max_name_bytes), static_cast<uint32_t>(milliseconds)});
  }
  return phases;
}

bool TimesFile::has(std::string_view path) const {
  return path == times_path;
}

int TimesFile::status(std::string_view /*path*/, struct stat& /*into*/) const {
  errno = ENOENT;
  return -1;
}

FILE* TimesFile::open(std::string_view /*path*/) {
  cookie_io_functions_t functions{};
  functions.seek = [](void* /*cookie*/, off64_t* /*offset*/, int /*whence*/) { return 0; };
  functions.close = [](void* cookie) {
    static_cast<TimesFile*>(cookie)->stream_ = nullptr;
    return 0;
  };
  stream_ = fopencookie(this, "w+", functions);
  return stream_;
}

std::optional<int> TimesFile::descriptor_of(const FILE* stream) const {
  if (stream != stream_) return std::nullopt;
  return times_descriptor;
}

std::optional<ssize_t> TimesFile::write(int file, std::string_view bytes) {
  if (file != times_descriptor) return std::nullopt;
  table_ += bytes;
  return static_cast<ssize_t>(bytes.size());
}

std::optional<off64_t> TimesFile::seek(int file) const {
  if (file != times_descriptor) return std::nullopt;
  return 0;
}

}  // namespace kcache::core
