#include "common/tools/nvrtc/time_watch.hpp"

#include "common/tools/daemon_link.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view reserved_path = "/.kcache/time";

// This text lines up with a real answer, such as "Sat Dec 26 08:02:15 2026". Between NVRTC's own quotes,
// __DATE__ and __TIME__ each become an empty string, the watch's macro, and another empty string. The places
// with a dot are part of neither.
constexpr std::string_view watched_text = "....\" _KcT9\" _KcT9\".   \"\n";

}  // namespace

std::string TimeWatch::option() {
  return "-D_KcT9=__has_include(\"" + std::string(reserved_path) + "\")";
}

bool TimeWatch::is_reserved(std::string_view path) {
  return path == reserved_path;
}

char* TimeWatch::text_of(const std::time_t& time) {
  // No release of NVRTC defines __TIMESTAMP__. One that did would call this a second time, for a time that is
  // not in the key.
  if (was_asked_) decline("the compiler wants the time of a file");
  was_asked_ = true;
  if (gives_real_time_) return ctime_r(&time, text_);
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
