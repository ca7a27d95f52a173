#pragma once

#include <ctime>
#include <string>
#include <string_view>

namespace kcache::core {

// Finds out whether a compile really expands __DATE__ or __TIME__, because its result must then not be
// reused.
//
// NVRTC calls ctime() once as a compile starts, and cuts the text of both macros out of the answer. The watch
// answers with text that closes the string and names a macro of its own. That macro asks for a reserved
// file, which the worker sees. The daemon then runs the compile again with the caller's local time, and does
// not store it. A comment, a skipped #if and a macro that is never used expand nothing, and so are not seen.
class TimeWatch {
 public:
  // Returns the option that defines the watch's macro.
  static std::string option();
  // Returns whether the compiler asks for this path because it has expanded one of the two macros.
  static bool is_reserved(std::string_view path);

  TimeWatch(bool gives_real_time, bool has_file_times)
      : gives_real_time_(gives_real_time), has_file_times_(has_file_times) {}

  // Acts like the C library's ctime().
  char* text_of(const std::time_t& time);
  // A compiler that has not asked may have read the clock in some other way.
  bool was_asked() const { return was_asked_; }

 private:
  const bool gives_real_time_;
  const bool has_file_times_;
  bool was_asked_ = false;
  // ctime_r() needs 26 bytes.
  char text_[26] = {};
};

}  // namespace kcache::core
