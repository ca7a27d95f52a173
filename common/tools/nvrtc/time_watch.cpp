#include "common/tools/nvrtc/time_watch.hpp"

#include <charconv>
#include <utility>

#include "common/files/file_observer.hpp"
#include "common/tools/daemon_link.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view reserved_path = "/.kcache/time";

// This text lines up with a real answer, such as "Sat Dec 26 08:02:15 2026". Between NVRTC's own quotes,
// __DATE__ and __TIME__ each become an empty string, the watch's macro, and another empty string. The places
// with a dot are part of neither.
constexpr std::string_view watched_text = "....\" _KcT9\" _KcT9\".   \"\n";

// A client that does not know this path is taken to keep UTC.
std::time_t callers_utc_offset() {
  const std::string text = read_through_daemon(std::string(utc_offset_path)).value_or("");
  int32_t seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return seconds;
}

}  // namespace

std::string TimeWatch::option() {
  return "-D_KcT9=__has_include(\"" + std::string(reserved_path) + "\")";
}

bool TimeWatch::is_reserved(std::string_view path) {
  return path == reserved_path;
}

char* TimeWatch::text_of(const std::time_t& time) {
  // A later call is for the time of a file. NVRTC hashes that of the program into the names of internal
  // symbols if the source defines no external function, as when all its kernels are templates.
  if (std::exchange(was_asked_, true)) {
    if (!has_file_times_) decline("the compiler wants the time of a file");
    return ctime_r(&time, text_);
  }
  if (gives_real_time_) {
    // Workers keep UTC.
    const std::time_t local = time + callers_utc_offset();
    return ctime_r(&local, text_);
  }
  watched_text.copy(text_, watched_text.size());
  // NVRTC also hashes the text into the names of internal symbols, so it must still change with the time.
  // Each dot is replaced by six bits of the time.
  auto bits = static_cast<uint64_t>(time);
  for (char& letter : text_) {
    if (letter != '.') continue;
    letter = static_cast<char>('0' + bits % 64);
    bits /= 64;
  }
  return text_;
}

}  // namespace kcache::core
