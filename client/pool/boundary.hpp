#pragma once

#include <kcache/kcache.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <new>

#include "common/base/result.hpp"

namespace kcache::core {

// These functions convert between the C interface and the C++ code behind it.

// Both functions set this thread's last error, and return the matching status. report_exception() must be
// called while an exception is being handled.
kcache_status report(const Error& error) noexcept;
kcache_status report_exception() noexcept;

struct Required {
  Required(const auto& pointer) : is_null(!pointer) {}
  bool is_null;
};

// Runs `work`, which returns a Result<>, unless one of the `required` pointers is null. No exception gets
// out.
template <typename Work>
kcache_status guarded(std::initializer_list<Required> required, Work work) noexcept {
  try {
    for (const Required pointer : required) {
      if (pointer.is_null) return report(Error::invalid("a handle or an argument is null"));
    }
    const Result<> done = work();
    return done ? KCACHE_OK : report(done.error());
  } catch (...) {
    return report_exception();
  }
}

inline Error unsized_struct() {
  return Error::invalid("the struct's `size` is not set");
}

// Fills those members of a caller's struct that both the caller's release of kcache and this release know.
template <typename Struct>
Result<> fill_struct(Struct* theirs, Struct ours) {
  if (theirs->size <= sizeof theirs->size) return unsized_struct();
  ours.size = theirs->size;
  std::memcpy(theirs, &ours, std::min(theirs->size, sizeof ours));
  return {};
}

// Reads a caller's struct, which may be of an earlier or a later release. What it lacks is zero.
template <typename Struct>
Result<Struct> read_struct(const Struct& theirs) {
  if (theirs.size < sizeof theirs.size) return unsized_struct();
  Struct ours{};
  std::memcpy(&ours, &theirs, std::min(theirs.size, sizeof ours));
  return ours;
}

// A longer time could overflow a clock.
inline std::chrono::milliseconds at_most_a_year(uint64_t milliseconds) {
  constexpr uint64_t year_ms = 31'536'000'000;
  return std::chrono::milliseconds(std::min(milliseconds, year_ms));
}

inline Result<std::string> bytes_from(const void* data, size_t size) {
  if (data == nullptr && size > 0) return Error::invalid("a text is null");
  return size > 0 ? std::string(static_cast<const char*>(data), size) : "";
}

}  // namespace kcache::core
