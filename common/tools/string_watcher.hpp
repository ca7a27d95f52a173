#pragma once

#include <cstddef>

namespace kcache::core {

// Lets a tool change a text while its compiler copies it. The worker's hooks of strlen(), memcpy() and
// strcpy() call the one that is `current`. The compiler calls those all the time, so the hooks pass on only
// what can matter.
class StringWatcher {
 public:
  // Acts like strlen(), for a text that starts with a stand-in, or with a quotation mark and a stand-in.
  // `caller` is the address in the compiler to which the call returns.
  virtual size_t length_of(const char* text, size_t length, const void* caller) = 0;

  static inline StringWatcher* current = nullptr;
  // The next copy from `replaced` is made from the text that replacement() returns.
  static inline const void* replaced = nullptr;
  virtual const char* replacement(const char* destination) = 0;

 protected:
  ~StringWatcher() = default;
};

}  // namespace kcache::core
