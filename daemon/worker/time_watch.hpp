#pragma once

#include <ctime>
#include <string>
#include <string_view>

namespace kcache::core {

// Finds out whether a compile really expands __DATE__ or __TIME__, as its result is then good for now only.
//
// NVRTC calls ctime() once as a compile starts, and cuts the text of both macros out of the answer. The watch
// answers with text that closes the string and names a macro of its own. That macro asks for a reserved
// file, which the worker sees. The daemon then runs the compile again with the real time, and does not store
// it. A comment, a skipped #if and a macro that is never used expand nothing, and so are not seen.
//
// Each worker has one, which the compiler's thread calls.
class TimeWatch {
 public:
  // Defines the watch's macro.
  static std::string option();
  // Whether the compiler asks for this path because it has expanded one of the two macros.
  static bool is_reserved(std::string_view path);

  explicit TimeWatch(bool gives_real_time) : gives_real_time_(gives_real_time) {}

  // As the C library's ctime().
  char* text_of(const std::time_t& time);
  // A compiler that has not asked may have read the clock in some other way.
  bool was_asked() const { return was_asked_; }

 private:
  const bool gives_real_time_;
  bool was_asked_ = false;
  char text_[26] = {};
};

}  // namespace kcache::core
